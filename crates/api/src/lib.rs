//! The kinds that smartnat reads, each with only the fields that it uses.
//!
//! Files and the API server both deliver JSON values, so one reader per kind serves both. A custom
//! kind is declared in its own module (`tcp_endpoint` is the smallest) and registered below.

pub mod balancer;
pub mod bgp_peer;
pub mod domain;
pub mod domain_reservation;
pub mod edge_record;
pub mod endpoint_slice;
pub mod field;
pub mod foreign;
pub mod forwarding;
pub mod ingress;
pub mod ip_policy;
pub mod kind;
pub mod mapping;
pub mod meta;
pub mod nginx;
pub mod node;
pub mod object;
pub mod policy;
pub mod pool;
pub mod publication;
pub mod registry;
pub mod reservation;
pub mod route;
pub mod routing;
pub mod secret;
pub mod selector;
pub mod service;
pub mod status;
pub mod tailnet;
pub mod tcp_endpoint;
pub mod traffic_policy;
pub mod tunnel;
pub mod tunnel_account;
pub mod tunnel_binding;
pub mod upstream;
pub mod values;

mod crd;
mod format;
mod protocol;

pub use self::registry::definitions;

pub const GROUP: &str = "smartnat.aureacentral.com";
pub const VERSION: &str = "v1alpha1";
pub const API_VERSION: &str = "smartnat.aureacentral.com/v1alpha1";

// A new kind's CRD is `Optional`, so that an upgraded agent works before the CRD is installed.
registry::register! {
    // The kinds that `smartnat-core` compiles. Objects sort in this order.
    // Each line names the variant of `Kind`, `Spec` and `Details`, the spec's type, and the CRD.
    compiled {
        Mapping: mapping::Spec, Required;
        Tunnel: tunnel::Spec, Required;
        Service: balancer::Spec, BuiltIn;
        TcpEndpoint: tcp_endpoint::Spec, Required;
        IpPolicy: ip_policy::Spec, Required;
        AddressPool: pool::Spec, Required;
        PortReservation: reservation::Reservation, Required;
        BgpPeer: bgp_peer::Spec, Optional;
        Ingress: ingress::Spec, BuiltIn;
        Domain: domain::Spec, Optional;
        DomainReservation: domain_reservation::DomainReservation, Optional;
        TrafficPolicy: traffic_policy::Spec, Optional;
        TunnelAccount: tunnel_account::Spec, Optional;
        TunnelBinding: tunnel_binding::Binding, Optional;
    }
    // The kinds that have a controller of their own. In files they are only checked.
    cluster_only {
        tailnet::Spec, Optional;
        tailnet::egress::Spec, Optional;
        tailnet::ingress::Spec, Optional;
        tailnet::site::Spec, Optional;
        tailnet::gateway::Spec, Optional;
    }
}
