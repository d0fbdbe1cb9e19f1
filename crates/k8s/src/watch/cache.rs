//! A local copy of the objects of one kind, like kube's reflector.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use smartnat_api::meta::Key;
use tokio::sync::{Notify, watch};

use super::stream::{Event, Watch};
use crate::trimmed::Trim;

pub struct Cache<T>(watch::Receiver<Contents<T>>);

struct Contents<T> {
    objects: Arc<BTreeMap<Key, T>>,
    is_listed: bool,
    error: Option<String>,
}

impl<T: Trim + PartialEq> Cache<T> {
    /// The future fills the cache, and never ends. It notifies `changed` when the error or the
    /// trimmed form of an object changes.
    pub fn new(
        watch: Watch,
        changed: Arc<Notify>,
    ) -> (Self, impl Future<Output = ()> + Send + 'static) {
        let (sender, receiver) = watch::channel(Contents {
            objects: Arc::default(),
            is_listed: false,
            error: None,
        });
        let fill = async move {
            let url = watch.api::<T>().resource_url().to_owned();
            let mut events = pin!(watch.relist_after_failure().events());
            while let Some(event) = events.next().await {
                if sender.send_if_modified(|contents| contents.apply(event, &url)) {
                    changed.notify_one();
                }
            }
        };
        (Self(receiver), fill)
    }

    /// `None` until the first list is complete.
    pub fn objects(&self) -> Option<Arc<BTreeMap<Key, T>>> {
        let contents = self.0.borrow();
        contents.is_listed.then(|| contents.objects.clone())
    }

    /// Why the copy may be out of date.
    pub fn error(&self) -> Option<String> {
        self.0.borrow().error.clone()
    }
}

impl<T: Clone + PartialEq> Contents<T> {
    /// Returns whether a reader would see a difference.
    fn apply(&mut self, event: Event<T>, url: &str) -> bool {
        match event {
            Event::Set(key, object) if self.objects.get(&key) == object.as_ref() => false,
            Event::Set(key, object) => {
                let objects = Arc::make_mut(&mut self.objects);
                match object {
                    Some(object) => objects.insert(key, object),
                    None => objects.remove(&key),
                };
                self.is_listed
            }
            Event::Listed(keys) => {
                Arc::make_mut(&mut self.objects).retain(|key, _| keys.contains(key));
                (self.is_listed, self.error) = (true, None);
                true
            }
            Event::Failed(failure) => {
                let error = format!("cannot watch {url}: {failure}");
                self.error.replace(error) != self.error
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::Failure;

    #[test]
    fn only_a_complete_list_prunes_and_clears_the_error() {
        let [a, b] = ["a", "b"].map(|name| Key::new("default", name));
        let mut contents = Contents {
            objects: Arc::new([(a.clone(), 1), (b.clone(), 1)].into()),
            is_listed: true,
            error: None,
        };
        let failed = || Event::Failed(Failure::unanswered("down"));
        assert!(contents.apply(failed(), "/pods"));
        assert!(!contents.apply(failed(), "/pods"));
        assert!(!contents.apply(Event::Set(a.clone(), Some(1)), "/pods"));
        assert!(contents.apply(Event::Set(a.clone(), Some(2)), "/pods"));
        assert_eq!(*contents.objects, [(a.clone(), 2), (b, 1)].into());
        assert_eq!(contents.error.as_deref(), Some("cannot watch /pods: down"));

        assert!(contents.apply(Event::Listed([a.clone()].into()), "/pods"));
        assert_eq!(*contents.objects, [(a, 2)].into());
        assert_eq!(contents.error, None);
    }
}
