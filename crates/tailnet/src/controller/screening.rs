//! Finds the objects whose rules Headscale rejects, so that the policy can do without them.

use std::collections::BTreeMap;

use crate::headscale::Error;

/// Headscale's reasons, by an object's position.
pub type Rejections = BTreeMap<usize, Error>;

/// `check` has Headscale judge the policy with the rules of the objects at these positions, and has
/// just refused all `count` together. Halving finds a few wrong objects among many in few requests.
/// It fails if the policy is refused even without any.
pub async fn screen<F: Future<Output = Result<(), Error>>>(
    count: usize,
    check: impl Fn(Vec<usize>) -> F,
) -> Result<Rejections, Error> {
    check(Vec::new()).await?;
    let (mut accepted, mut rejections) = (Vec::new(), Rejections::new());
    let mut groups = vec![count / 2..count, 0..count / 2];
    while let Some(group) = groups.pop() {
        if group.is_empty() {
            continue;
        }
        let tried: Vec<_> = accepted.iter().copied().chain(group.clone()).collect();
        match check(tried.clone()).await {
            Ok(()) => accepted = tried,
            Err(error) if !error.is_bad_request() => return Err(error),
            Err(error) if group.len() == 1 => {
                rejections.insert(group.start, error);
            }
            Err(_) => {
                let middle = group.start + group.len() / 2;
                groups.extend([middle..group.end, group.start..middle]);
            }
        }
    }
    Ok(rejections)
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn screened(count: usize, wrong: &[usize], status: u16) -> Option<Vec<usize>> {
        let check = |tried: Vec<usize>| {
            let refusal = Error::Refused {
                status: status.try_into().unwrap(),
                message: String::new(),
            };
            std::future::ready(
                (!tried.iter().any(|it| wrong.contains(it)))
                    .then_some(())
                    .ok_or(refusal),
            )
        };
        let rejections = screen(count, check).now_or_never().unwrap();
        Some(rejections.ok()?.into_keys().collect())
    }

    #[test]
    fn exactly_the_wrong_objects_are_found() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in 1..60 {
            let wrong: Vec<_> = (0..count).filter(|_| random.u8(..5) == 0).collect();
            assert_eq!(screened(count, &wrong, 400), Some(wrong));
        }
    }

    #[test]
    fn a_fault_of_the_server_rejects_nobody() {
        assert_eq!([429, 500].map(|it| screened(3, &[1], it)), [None, None]);
    }
}
