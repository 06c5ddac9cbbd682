//! The service that kubelet calls for claims. It finds the socket by itself, also after its own restart.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use kube::{Api, Client};
use ration_kube::{DRA_DRIVER, ResourceClaim};
use ration_proto::deviceplugin::ContainerAllocateResponse;
use ration_proto::dra::dra_plugin_server::{DraPlugin, DraPluginServer};
use ration_proto::dra::{self, Claims, PreparedClaim, PreparedClaims, UnpreparedClaims};
use ration_proto::pluginregistration::registration_server::{Registration, RegistrationServer};
use ration_proto::pluginregistration::{
    InfoRequest, PluginInfo, RegistrationStatus, RegistrationStatusResponse,
};
use ration_shim_protocol::TERMS_FILE;
use serde_json::{Value, json};
use tokio::net::UnixListener;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{Request, Response, Status};

use super::authority::mended;
use super::prepared::{Claim, results};
use crate::host::gpu::{install_file, make_public_dir};
use crate::model::{ErrorKind, Notice, OnFile, Result};
use crate::sources::kubernetes::{Shared, inject};

/// A reboot empties it, and kubelet then asks again.
const CDI_DIR: &str = "/var/run/cdi";
const CDI_KIND: &str = "ration.dev/claim";

type Answer<T> = std::result::Result<Response<T>, Status>;

#[derive(Clone)]
struct Driver {
    shared: Arc<Shared>,
    client: Client,
}

fn cdi_file(uid: &str) -> PathBuf {
    Path::new(CDI_DIR).join(format!("ration.dev-claim-{uid}.json"))
}

/// What a device plugin would answer, as a CDI specification.
fn specification(uid: &str, answer: &ContainerAllocateResponse) -> Value {
    let env = answer.envs.iter().map(|(name, value)| json!(format!("{name}={value}")));
    let mounts = (answer.mounts.iter())
        .map(|it| json!({"hostPath": it.host_path, "containerPath": it.container_path, "options": ["rbind", "ro"]}));
    let nodes = (answer.devices.iter())
        .map(|it| json!({"hostPath": it.host_path, "path": it.container_path, "permissions": it.permissions}));
    let edits = json!({"env": Value::from_iter(env), "mounts": Value::from_iter(mounts), "deviceNodes": Value::from_iter(nodes)});
    json!({"cdiVersion": "0.5.0", "kind": CDI_KIND, "devices": [{"name": uid, "containerEdits": edits}]})
}

impl Driver {
    async fn fetch(
        &self,
        dra::Claim { namespace, uid, name }: &dra::Claim,
    ) -> Result<ResourceClaim> {
        let claim =
            Api::<ResourceClaim>::namespaced(self.client.clone(), namespace).get(name).await;
        let claim = claim.map_err(|error| {
            ErrorKind::Failed.because(format!("cannot read the claim {name}: {error}"))
        })?;
        let is_it = claim.metadata.uid.as_ref() == Some(uid);
        is_it.then_some(claim).ok_or_else(|| {
            ErrorKind::NotFound.because(format!("the claim {name} has been made anew"))
        })
    }

    /// A pod's claims come in one call, and are booked together, since it is adopted with them all. Each
    /// gives a container all of the pod's GPUs, under one budget and one cap for each.
    fn prepare(
        &self,
        objects: &BTreeMap<String, ResourceClaim>,
    ) -> Result<HashMap<String, PreparedClaim>> {
        let (handle, offer) = (&self.shared.handle, self.shared.offer());
        let read = objects.values().map(|object| Claim::of(object, &offer.gpus));
        let claims: Vec<Claim> = read.collect::<Result<_>>()?;
        let mut prepared = self.shared.prepared.lock();
        objects
            .keys()
            .zip(&claims)
            .try_for_each(|(uid, claim)| prepared.add(uid, claim.clone()))?;
        let _ = self.shared.wake.try_send(());
        let answer = |((uid, object), claim): ((&String, _), Claim)| {
            let (dir, claimed) =
                (prepared.dir(uid), prepared.of_pod(&claim.pod_uid).unwrap_or_default());
            let grants = claimed.grants(&offer.gpus)?;
            let given = inject::with_gpus(handle, &dir, &grants, &offer.routes)?;
            if !dir.join(TERMS_FILE).exists() {
                inject::hold(handle, dir, grants)?;
            }
            make_public_dir(CDI_DIR.as_ref())?;
            install_file(&cdi_file(uid), specification(uid, &given).to_string().as_bytes())?;
            let names = given.cdi_devices.into_iter().map(|device| device.name);
            let cdi_device_ids = Vec::from_iter(names.chain([format!("{CDI_KIND}={uid}")]));
            let device = |result: &Value| {
                let text = |key| result[key].as_str().unwrap_or_default().to_owned();
                // Kubelet knows a request by the part before any alternative's name.
                let request_names = text("request").split('/').take(1).map(str::to_owned).collect();
                let cdi_device_ids = cdi_device_ids.clone();
                dra::Device {
                    request_names,
                    pool_name: text("pool"),
                    device_name: text("device"),
                    cdi_device_ids,
                }
            };
            Ok((
                uid.clone(),
                PreparedClaim {
                    devices: results(object).map(device).collect(),
                    error: String::new(),
                },
            ))
        };
        objects.iter().zip(claims).map(answer).collect()
    }
}

#[tonic::async_trait]
impl DraPlugin for Driver {
    async fn node_prepare_resources(&self, request: Request<Claims>) -> Answer<PreparedClaims> {
        let _ = self.shared.offer.subscribe().wait_for(Option::is_some).await;
        let (driver, mut objects) = (self.clone(), BTreeMap::new());
        for claim in &request.get_ref().claims {
            objects.insert(claim.uid.clone(), self.fetch(claim).await?);
        }
        let claims = self.shared.handle.blocking(move |_| driver.prepare(&objects)).await?;
        Ok(Response::new(PreparedClaims { claims }))
    }

    async fn node_unprepare_resources(&self, request: Request<Claims>) -> Answer<UnpreparedClaims> {
        let shared = Arc::clone(&self.shared);
        let undo = move |claim: dra::Claim| {
            let _ = fs::remove_file(cdi_file(&claim.uid));
            shared.prepared.lock().remove(&claim.uid);
            (claim.uid, Default::default())
        };
        let claims = self
            .shared
            .handle
            .blocking(|_| Ok(request.into_inner().claims.into_iter().map(undo).collect()));
        Ok(Response::new(UnpreparedClaims { claims: claims.await? }))
    }
}

#[tonic::async_trait]
impl Registration for Driver {
    async fn get_info(&self, _: Request<InfoRequest>) -> Answer<PluginInfo> {
        let (name, supported_versions) = (DRA_DRIVER.to_owned(), vec!["v1.DRAPlugin".to_owned()]);
        Ok(Response::new(PluginInfo { r#type: "DRAPlugin".to_owned(), name, supported_versions }))
    }

    async fn notify_registration_status(
        &self,
        request: Request<RegistrationStatus>,
    ) -> Answer<RegistrationStatusResponse> {
        let RegistrationStatus { plugin_registered, error } = request.into_inner();
        let problem =
            (!plugin_registered).then(|| format!("kubelet has refused {DRA_DRIVER}: {error}"));
        self.shared.handle.tell(Notice::Problem(DRA_DRIVER, problem));
        self.shared.driver_is_registered.store(plugin_registered, Ordering::SeqCst);
        let _ = self.shared.wake.try_send(());
        Ok(Response::new(RegistrationStatusResponse {}))
    }
}

/// Starts to serve, if claims are sold here or some are still held.
pub(in super::super) fn serve(shared: &Arc<Shared>, client: Client) -> Result<()> {
    let path = shared.settings.registry_dir().join(format!("{DRA_DRIVER}-reg.sock"));
    let _ = fs::remove_file(&path);
    if shared.settings.dra || shared.prepared.lock().pods().next().is_some() {
        let listener = UnixListener::bind(&path).on("listen on", &path)?;
        let waiting = format!(
            "kubelet has not found {DRA_DRIVER} in {}",
            shared.settings.registry_dir().display()
        );
        shared.handle.tell(Notice::Problem(DRA_DRIVER, Some(waiting)));
        let driver = Driver { shared: Arc::clone(shared), client };
        let server = tonic::transport::Server::builder()
            .add_service(RegistrationServer::new(driver.clone()))
            .add_service(DraPluginServer::new(driver));
        tokio::spawn(
            server.serve_with_incoming(UnixListenerStream::new(listener).map(|it| it.map(mended))),
        );
    }
    Ok(())
}
