//! From files, where the state folder records the ports.

use std::fs;

use serde_json::Value;
use smartnat_tests::{Agent, Config, Lab, Mode, eventually, to_yaml};

use super::objects::{self, DELETED};
use super::pins::Pins;
use super::site::{Site, Stop};
use crate::compat::build::each_release;
use crate::compat::compare::assert_compatible;
use crate::compat::compare::json::changed;

#[test]
#[ignore = "needs root and the release; run cargo xtask test compat"]
fn from_a_stopped_agent_in_xdp() {
    take_over(Mode::Xdp, Stop::Terminate);
}

#[test]
#[ignore = "needs root and the release; run cargo xtask test compat"]
fn from_a_killed_agent_in_tc() {
    take_over(Mode::Tc, Stop::Kill);
}

#[test]
#[ignore = "needs root and the release; run cargo xtask test compat"]
fn cleanup_removes_all_that_a_release_left() {
    each_release(|release, current| {
        let (lab, config) = (Lab::new(Mode::Xdp), Config::new(&objects::first()));
        let agent = lab.agent().with_binary(&release.binary).config(&config);
        let agent = agent.flag("--max-flows", "64").start();
        let pins = Pins::read(&agent.pin_dir());

        let mut agent = agent.with_binary(&current.binary);
        agent.cleanup();
        pins.assert_unloaded();
        assert!(!agent.pin_dir().exists() && !agent.state_dir().exists());
    });
}

fn take_over(mode: Mode, stop: Stop) {
    each_release(|release, current| {
        let (mut site, config) = Site::from_files(release, mode);
        let stored = record(&site.agent);
        let mut reservations = stored["reservations"].as_array().unwrap().iter();
        let orphan = reservations.find(|it| it["alias"] == DELETED).unwrap();

        site.hand_over(stop, current, Agent::restart);
        assert_compatible("the record", &changed("", &stored, &record(&site.agent)));

        // A reservation that had no owner during the upgrade still waits for one.
        config.replace(&(objects::second() + &to_yaml(&[objects::retained(DELETED)])));
        let status = eventually("the reservation is adopted", || {
            let status = site.agent.status_of(DELETED);
            (status["adopted"] == true)
                .then(|| status.clone())
                .ok_or(status)
        });
        assert_eq!(status["port"], orphan["port"]);

        // That made the new agent write the record itself.
        let holders = eventually("the record is rewritten", || {
            let mut now = record(&site.agent);
            (now != stored)
                .then(|| now["mappings"].take())
                .ok_or("not yet")
        });
        assert_compatible("its holders", &changed("", &stored["mappings"], &holders));
        site.finish();
    });
}

fn record(agent: &Agent) -> Value {
    serde_json::from_slice(&fs::read(agent.state_dir().join("grants.json")).unwrap()).unwrap()
}
