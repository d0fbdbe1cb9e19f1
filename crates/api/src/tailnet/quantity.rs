//! Kubernetes's amounts of resources, such as `500m` or `1Gi`.

const SUFFIXES: [(&str, f64); 15] = [
    ("n", 1e-9),
    ("u", 1e-6),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("E", 1e18),
    ("Ki", (1_u64 << 10) as f64),
    ("Mi", (1_u64 << 20) as f64),
    ("Gi", (1_u64 << 30) as f64),
    ("Ti", (1_u64 << 40) as f64),
    ("Pi", (1_u64 << 50) as f64),
    ("Ei", (1_u64 << 60) as f64),
];

pub fn quantity(text: &str) -> Option<f64> {
    let mut suffixes = SUFFIXES.iter();
    let split = suffixes.find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, *unit)));
    let (digits, unit) = split.unwrap_or((text, 1.0));
    Some(digits.parse::<f64>().ok()? * unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_amount_is_read_with_its_unit() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let (count, power) = (random.u32(..100_000), random.usize(1..=4));
            let [decimal, binary] =
                [["k", "M", "G", "T"], ["Ki", "Mi", "Gi", "Ti"]].map(|it| it[power - 1]);
            for (suffix, base) in [(decimal, 1000_u64), (binary, 1024)] {
                let expected = (u64::from(count) * base.pow(power as u32)) as f64;
                assert_eq!(quantity(&format!("{count}{suffix}")), Some(expected));
            }
        }
    }
}
