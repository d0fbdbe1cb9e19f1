use std::net::Ipv4Addr;

use ipnet::IpNet;

use super::*;

type Rule = (IpNet, bool);

/// The manual's words, with no thought for speed.
fn passes(rules: &[Rule], source: IpAddr) -> bool {
    let hit = |allows| {
        rules
            .iter()
            .any(|(net, action)| *action == allows && net.contains(&source))
    };
    !rules.is_empty() && !hit(false) && (hit(true) || rules.iter().all(|(_, allows)| !allows))
}

fn admits(sources: &Sources, source: IpAddr) -> bool {
    match sources {
        Sources::Everyone => true,
        Sources::Only(prefixes) => prefixes.iter().any(|net| net.contains(&source)),
        Sources::Rules(rules) => {
            let holding = rules.iter().filter(|(net, _)| net.contains(&source));
            (holding.max_by_key(|(net, _)| net.prefix_len())).is_some_and(|(_, admits)| *admits)
        }
    }
}

#[test]
fn merged_rules_admit_exactly_who_passes_every_list() {
    let mut verdicts = [0; 2];
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut rules = |least, allow_odds| -> Vec<Rule> {
            let rules = (0..random.u8(least..5)).map(|_| {
                let length = [0, 24, 25, 26, 27, 29, 32][random.usize(..7)];
                let net = IpNet::new(Ipv4Addr::new(192, 0, 2, random.u8(..)).into(), length);
                (net.unwrap().trunc(), random.u8(..3) < allow_odds)
            });
            rules.collect()
        };
        let (listed, policies) = (rules(0, 3), [rules(0, 2), rules(1, 2)]);
        let mut user = mapping("a", &[V4], &[80]);
        user["spec"]["allowedSources"] = listed.iter().map(|(net, _)| net.to_string()).collect();
        user["spec"]["ipPolicies"] = json!(["p0", "p1"]);
        let mut objects = vec![user];
        for (index, rules) in policies.iter().enumerate() {
            let rules = rules.iter().map(|(net, allows)| {
                json!({"cidr": net.to_string(), "action": if *allows { "allow" } else { "deny" }})
            });
            objects.push(object(
                "IPPolicy",
                &format!("p{index}"),
                json!({"rules": rules.collect::<Value>()}),
            ));
        }
        let compiled = run(&snapshot(&objects));
        let Frontend::Serve { sources, .. } = frontend(&compiled, "a", 80) else {
            panic!("withdrawn");
        };
        let inside = (0..=255).map(|host| IpAddr::from([192, 0, 2, host]));
        for source in inside.chain([V4, V6].map(|it| it.parse().unwrap())) {
            let expected = (listed.is_empty() || passes(&listed, source))
                && policies.iter().all(|it| passes(it, source));
            assert_eq!(admits(sources, source), expected, "seed {seed}, {source}");
            verdicts[usize::from(expected)] += 1;
        }
    }
    assert!(verdicts.iter().all(|count| *count > 5000), "{verdicts:?}");
}
