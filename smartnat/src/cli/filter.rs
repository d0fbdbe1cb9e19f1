//! The filter flags of `flows` and `trace`.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use ipnet::IpNet;
use smartnat_api::values;
use smartnat_core::plan::Protocol;
use smartnat_dataplane::inspect::flows::Flow;
use smartnat_dataplane::inspect::{Names, label};

use crate::text::show_some;

#[derive(clap::Args, Default, PartialEq)]
pub struct Filter {
    /// Only from this address or prefix
    #[arg(long, env = "SMARTNAT_FILTER_FROM", value_name = "PREFIX")]
    #[arg(value_parser = values::prefix)]
    pub from: Option<IpNet>,

    /// Only to this address or prefix, before translation
    #[arg(long, env = "SMARTNAT_FILTER_TO", value_name = "PREFIX")]
    #[arg(value_parser = values::prefix)]
    pub to: Option<IpNet>,

    /// Only to this port, before translation
    #[arg(long, env = "SMARTNAT_FILTER_PORT", value_parser = values::port)]
    pub port: Option<u16>,

    /// Only tcp, or only udp
    #[arg(long, env = "SMARTNAT_FILTER_PROTOCOL", value_parser = values::protocol)]
    pub protocol: Option<Protocol>,

    /// Only this object's: [[KIND/]NAMESPACE/]NAME, or "node" for what belongs to none
    #[arg(long, env = "SMARTNAT_FILTER_OBJECT", value_name = "NAME")]
    pub object: Option<String>,
}

impl Filter {
    /// The ids of `--object`. The node has two while it has a dedicated address.
    pub fn objects(&self, names: &Names) -> Result<Option<Vec<u16>>> {
        let Some(given) = &self.object else {
            return Ok(None);
        };
        let ending = format!("/{}", given.to_lowercase());
        let mut fitting = BTreeMap::<_, Vec<_>>::new();
        for (name, id) in names.iter().map(|(name, id)| (label(name), id)) {
            if format!("/{}", name.to_lowercase()).ends_with(&ending) {
                fitting.entry(name).or_default().push(id);
            }
        }
        match fitting.len() {
            0 => bail!("this node has no object named {given}; `smartnat status` lists them"),
            1 => Ok(fitting.into_values().next()),
            _ => bail!(
                "{given} fits {}; write one of them in full",
                show_some(fitting.keys())
            ),
        }
    }

    pub fn matches(&self, flow: &Flow, objects: Option<&[u16]>) -> bool {
        let key = &flow.key;
        self.from.is_none_or(|net| net.contains(&key.src.ip()))
            && self.to.is_none_or(|net| net.contains(&key.dst.ip()))
            && self.port.is_none_or(|port| port == key.dst.port())
            && self.protocol.is_none_or(|wanted| wanted == key.protocol)
            && objects.is_none_or(|ids| ids.contains(&flow.object))
    }
}
