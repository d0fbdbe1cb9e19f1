//! Stand-ins for the images of other projects.

use std::path::Path;

use super::{Image, Kubelets};

/// `double` is the program `lab-tailscaled`, which becomes the image's `tailscaled`.
pub fn tailscale_image(name: &str, double: impl AsRef<Path>) -> Image {
    let image = Image::new(name, &[]).and_then(|it| it.program("tailscaled", double.as_ref()));
    let add = |image: Image, tool| image.program(tool, &Kubelets::which(tool));
    let mut tools = ["wireguard-go", "wg", "ip", "nft"].into_iter();
    (image.and_then(|it| tools.try_fold(it, add))).expect("make the tailscale image")
}

/// Real CoreDNS. Its program has no file capability, so only root binds a privileged port.
pub fn coredns_image(name: &str) -> Image {
    Image::new(name, &["coredns"])
        .and_then(|it| it.program("coredns", &Kubelets::which("coredns")))
        .expect("make the CoreDNS image")
}
