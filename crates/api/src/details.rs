//! Superseded by each kind's own module.

pub use crate::Details;
pub use crate::balancer::{BalancerDetails, LoadBalancer};
pub use crate::ip_policy::PolicyDetails;
pub use crate::pool::PoolDetails;
pub use crate::status::NoDetails;
pub use crate::tcp_endpoint::EndpointDetails;
pub use crate::tunnel::TunnelDetails;

impl Details {
    #[expect(non_snake_case, reason = "the former name of a variant")]
    pub fn None(details: NoDetails) -> Self {
        Self::Reservation(details)
    }
}
