//! The hook that makes the certificates that a release lacks, so that the chart renders none at random.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use serde_json::{Value, json};

use crate::client::kubernetes::plainly;

#[derive(clap::Args)]
pub struct Args {
    release: String,
    /// What the names of its objects start with.
    prefix: String,
    /// Each is the owners of the certificates that one authority signs, with commas between them.
    groups: Vec<String>,
}

type Files = BTreeMap<&'static str, ByteString>;

struct Release {
    args: Args,
    client: Client,
}

/// The authority's key is dropped, so it signs nothing else.
fn issue(subjects: &[(String, Vec<String>)]) -> Result<Vec<Files>, rcgen::Error> {
    let mut own = CertificateParams::default();
    own.distinguished_name.push(DnType::CommonName, "ration-ca");
    own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    own.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(own, KeyPair::generate()?)?;
    let sign = |(name, hosts): &(String, Vec<String>)| {
        let (mut params, key) = (CertificateParams::new(hosts.clone())?, KeyPair::generate()?);
        params.distinguished_name.push(DnType::CommonName, name);
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        params.use_authority_key_identifier_extension = true;
        let files = [
            ("tls.crt", params.signed_by(&key, &authority)?.pem()),
            ("tls.key", key.serialize_pem()),
            ("ca.crt", authority.pem()),
        ];
        Ok(files.map(|(name, text)| (name, ByteString(text.into()))).into())
    };
    subjects.iter().map(sign).collect()
}

impl Release {
    /// Helm takes over an object that is marked so, and neither it nor Argo CD prunes it.
    fn metadata(&self, name: &str) -> Value {
        let annotations = json!({
            "meta.helm.sh/release-name": self.args.release,
            "meta.helm.sh/release-namespace": self.client.default_namespace(),
            "helm.sh/resource-policy": "keep",
            "argocd.argoproj.io/sync-options": "Prune=false",
        });
        json!({"name": name, "labels": {"app.kubernetes.io/managed-by": "Helm"}, "annotations": annotations})
    }

    /// Returns the group's authority. If one of its certificates is missing, all are made anew.
    async fn complete(&self, owners: &[&str]) -> Result<ByteString> {
        let (prefix, namespace) = (&self.args.prefix, self.client.default_namespace());
        let secrets = Api::<Secret>::default_namespaced(self.client.clone());
        let (names, mut found) =
            (Vec::from_iter(owners.iter().map(|it| format!("{prefix}-{it}-tls"))), Vec::new());
        for name in &names {
            if let Some(ca) = secrets.get_opt(name).await?.and_then(|it| it.data?.remove("ca.crt"))
            {
                secrets
                    .patch(
                        name,
                        &PatchParams::default(),
                        &Patch::Merge(json!({"metadata": self.metadata(name)})),
                    )
                    .await?;
                found.push(ca);
            }
        }
        if found.len() == names.len() && found.iter().all(|ca| *ca == found[0]) {
            return Ok(found.swap_remove(0));
        }
        let subject = |owner: &&str| match *owner {
            "scheduler" => ("system:kube-scheduler".to_owned(), Vec::new()),
            _ => (prefix.clone(), vec![format!("{prefix}-{owner}.{namespace}.svc")]),
        };
        let made = issue(&Vec::from_iter(owners.iter().map(subject)))?;
        for (name, data) in names.iter().zip(&made) {
            let secret = json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls", "metadata": self.metadata(name), "data": data});
            secrets.patch(name, &as_helm(), &Patch::Apply(secret)).await?;
        }
        Ok(made[0]["ca.crt"].clone())
    }

    /// Gives the authority to those who check the `owner`'s certificate.
    async fn hand_out(&self, owner: &str, ca: ByteString) -> Result<()> {
        let prefix = &self.args.prefix;
        if owner == "collector" {
            let (name, data) =
                (format!("{prefix}-ca"), json!({"ca.crt": String::from_utf8(ca.0)?}));
            let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": self.metadata(&name), "data": data});
            let maps = Api::<ConfigMap>::default_namespaced(self.client.clone());
            maps.patch(&name, &as_helm(), &Patch::Apply(map)).await?;
        } else if owner == "webhook" {
            let patch = json!({"webhooks": [{"name": "drop-in.ration.dev", "clientConfig": {"caBundle": ca}}]});
            let hooks = Api::<MutatingWebhookConfiguration>::all(self.client.clone());
            match hooks
                .patch(
                    &format!("{prefix}-webhook"),
                    &PatchParams::default(),
                    &Patch::Strategic(patch),
                )
                .await
            {
                // The hook runs again once it is there.
                Err(kube::Error::Api(refusal)) if refusal.code == 404 => {}
                patched => drop(patched?),
            }
        }
        Ok(())
    }
}

/// Under another name, a later upgrade would find the fields taken.
fn as_helm() -> PatchParams {
    PatchParams::apply("helm").force()
}

pub fn run(args: Args) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let made = runtime.block_on(async {
        let release = Release { args, client: Client::try_default().await? };
        for group in &release.args.groups {
            let owners = Vec::from_iter(group.split(','));
            release.hand_out(owners[0], release.complete(&owners).await?).await?;
        }
        anyhow::Ok(())
    });
    made.map_err(|error| error.downcast().map_or_else(|other| other, plainly))
        .context("cannot make the certificates")
}
