//! An agent's gRPC API from plain blocking code, for tests that cannot afford a process per call.

use ration_api::{Bearer, Connection, dial};
use ration_proto::v1::agent_service_client::AgentServiceClient;
use ration_proto::v1::pod_service_client::PodServiceClient;
use ration_proto::v1::{self, add_pod_request::Target};
use tokio::runtime::{Builder, Runtime};
use tonic::{Response, Status};

use crate::{Agent, Group};

/// A connection to an agent.
pub struct Api {
    connection: Connection,
    runtime: Runtime,
}

impl Api {
    /// Connects to a running agent.
    pub fn connect(agent: &Agent) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let connection = runtime.block_on(async {
            let stream = tokio::net::UnixStream::connect(agent.socket()).await.unwrap();
            dial(stream, None, Bearer::default()).await.unwrap()
        });
        Self { connection, runtime }
    }

    /// Its `PodService`.
    pub fn pods(&self) -> PodServiceClient<Connection> {
        PodServiceClient::new(self.connection.clone())
    }

    /// Its `AgentService`.
    pub fn agent(&self) -> AgentServiceClient<Connection> {
        AgentServiceClient::new(self.connection.clone())
    }

    /// Waits for a call.
    pub fn call<T>(
        &self,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T, Status> {
        self.runtime.block_on(call).map(Response::into_inner)
    }

    /// Adds `group` as a pod, whether or not its tokens fit.
    pub fn add(
        &self,
        name: &str,
        reservation: f64,
        group: &Group,
    ) -> Result<v1::AddPodResponse, Status> {
        self.call(self.agent().add_pod(v1::AddPodRequest {
            account: String::new(),
            labels: Default::default(),
            name: name.to_owned(),
            terms: Some(v1::Terms { reservation, ..Default::default() }),
            target: Some(Target::Cgroup(group.dir().display().to_string())),
            gpu_files: None,
            force: true,
        }))
    }

    /// The first page of pods.
    pub fn list(&self) -> Vec<v1::Pod> {
        self.call(self.pods().list_pods(v1::ListPodsRequest::default())).unwrap().pods
    }
}
