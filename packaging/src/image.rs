//! A container image of one layer, made of this machine's programs.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::tree::Tree;
use crate::{architecture, read};

const BIN: &str = "/usr/bin";
const CERTIFICATES: [&str; 2] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
];

pub struct Image {
    /// With registry and tag, as in `localhost/smartnat:0.1.0`.
    pub name: String,
    entrypoint: Vec<String>,
    files: Tree,
}

impl Image {
    /// An image with no files.
    pub fn new(name: &str, entrypoint: &[&str]) -> Result<Self> {
        Ok(Self {
            name: name.to_owned(),
            entrypoint: entrypoint.iter().map(ToString::to_string).collect(),
            files: Tree::new()?,
        })
    }

    /// The product's: the binary, its libraries, and this machine's root certificates.
    pub fn smartnat(name: &str, binary: &Path) -> Result<Self> {
        let image = Self::new(name, &["smartnat"])?;
        image.files.strip(&format!("{BIN}/smartnat"), binary)?;
        image.libraries(binary)?;
        let roots = CERTIFICATES.iter().map(Path::new).find(|it| it.exists());
        let roots = roots.context("there are no root certificates; install ca-certificates")?;
        image.files.copy(CERTIFICATES[0], roots, 0o644)?;
        Ok(image)
    }

    /// Puts a program on the image's `PATH`, with the libraries that it loads.
    pub fn program(self, name: &str, source: &Path) -> Result<Self> {
        self.files.copy(&format!("{BIN}/{name}"), source, 0o755)?;
        self.libraries(source)?;
        Ok(self)
    }

    /// Gives a program of the image another name.
    pub fn alias(self, name: &str, program: &str) -> Result<Self> {
        self.files.link(&format!("{BIN}/{name}"), program)?;
        Ok(self)
    }

    pub fn file(self, path: &str, content: impl AsRef<[u8]>) -> Result<Self> {
        self.files.write(path, content, 0o644)?;
        Ok(self)
    }

    /// Writes an OCI archive. It also has the index that `docker load` and `crane push` read.
    pub fn write(&self, destination: &Path) -> Result<()> {
        let (_, tag) = (self.name.rsplit_once(':'))
            .filter(|(_, tag)| !tag.contains('/'))
            .with_context(|| format!("the image name {} has no tag", self.name))?;
        let layout = Tree::new()?;
        let layer = blob(&layout, "layer.v1.tar", |path| self.files.archive(path))?;
        let config = json!({
            "architecture": architecture()?,
            "os": "linux",
            "config": {"Env": [format!("PATH={BIN}")], "Entrypoint": self.entrypoint},
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        });
        let config = json_blob(&layout, "config.v1+json", &config)?;
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": media_type("manifest.v1+json"),
            "config": config,
            "layers": [layer],
        });
        let mut manifest = json_blob(&layout, "manifest.v1+json", &manifest)?;
        manifest["annotations"] = json!({
            "io.containerd.image.name": self.name,
            "org.opencontainers.image.ref.name": tag,
        });

        let index = json!({"schemaVersion": 2, "manifests": [manifest]});
        let for_docker = json!([{
            "Config": blob_path(&config),
            "Layers": [blob_path(&layer)],
            "RepoTags": [self.name],
        }]);
        layout.write("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#, 0o644)?;
        layout.write("index.json", index.to_string(), 0o644)?;
        layout.write("manifest.json", for_docker.to_string(), 0o644)?;
        layout.archive(destination)
    }

    fn libraries(&self, program: &Path) -> Result<()> {
        // ldd fails on a static program.
        let listed = read(Command::new("ldd").arg(program)).unwrap_or_default();
        let shown = program.display();
        ensure!(
            !listed.contains("not found"),
            "{shown} lacks a library:\n{listed}"
        );
        let words = listed.split_whitespace();
        for library in words.filter(|word| word.starts_with('/')) {
            self.files.copy(library, library.as_ref(), 0o755)?;
        }
        Ok(())
    }
}

fn media_type(kind: &str) -> String {
    format!("application/vnd.oci.image.{kind}")
}

/// Stores what `make` writes under its digest, and returns its descriptor.
fn blob(layout: &Tree, kind: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<Value> {
    let unnamed = layout.place("blob")?;
    make(&unnamed)?;
    let sum = read(Command::new("sha256sum").arg(&unnamed))?;
    let descriptor = json!({
        "mediaType": media_type(kind),
        "digest": format!("sha256:{}", sum.split(' ').next().unwrap_or_default()),
        "size": fs::metadata(&unnamed)?.len(),
    });
    fs::rename(unnamed, layout.place(&blob_path(&descriptor))?)?;
    Ok(descriptor)
}

fn json_blob(layout: &Tree, kind: &str, value: &Value) -> Result<Value> {
    blob(layout, kind, |path| Ok(fs::write(path, value.to_string())?))
}

fn blob_path(descriptor: &Value) -> String {
    let digest = descriptor["digest"].as_str().unwrap_or_default();
    format!("blobs/{}", digest.replace(':', "/"))
}
