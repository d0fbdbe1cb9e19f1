//! What the agent's probes say about an object's backends. The maps show only the effect.

use std::collections::BTreeMap;

use smartnat_api::status::HealthStatus;

use super::report::{Explanation, Step};

impl Explanation {
    /// Adds a step before the choice of a backend. `probed` is by the objects' labels.
    pub fn add_health_check(&mut self, mut probed: BTreeMap<String, HealthStatus>) {
        let status = self.object.as_ref().and_then(|it| probed.remove(it));
        let place = self.steps.iter().position(|it| it.step == "Backend");
        if let Some((status, place)) = status.zip(place) {
            let (step, text) = ("Health", status.message.clone());
            self.steps.insert(place, Step { step, text });
            self.health_check = Some(status);
        }
    }
}
