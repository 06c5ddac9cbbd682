//! A TCP listener for gRPC and metrics, with TLS unless it is on loopback or told otherwise.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use axum::Router;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use nix::sys::socket::{setsockopt, sockopt};
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

use crate::error::Error;
use crate::gate::ClientCertificate;
use crate::tls::ServerTls;

const MOST_CONNECTIONS: usize = 8192;
const MOST_CALLS_PER_CONNECTION: u32 = 64;
/// The time for a handshake, for a first request, and for an answer to a ping.
const PATIENCE: Duration = Duration::from_secs(10);
const RELOAD_EVERY: Duration = Duration::from_secs(1);

/// A bound socket.
pub struct Listener {
    socket: TcpListener,
    tls: Option<(ServerTls, Arc<ServerConfig>)>,
}

/// `[::]` takes both families, or IPv4 alone on a kernel that has no other.
fn listen(mut address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = match address.is_ipv6().then(TcpSocket::new_v6) {
        Some(Err(_)) if address.ip().is_unspecified() => {
            address.set_ip(Ipv4Addr::UNSPECIFIED.into());
            TcpSocket::new_v4()?
        }
        Some(socket) => socket.inspect(|it| _ = setsockopt(it, sockopt::Ipv6V6Only, &false))?,
        None => TcpSocket::new_v4()?,
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}

impl Listener {
    /// `plaintext` allows an address other than loopback to go without `tls`.
    pub async fn bind(
        address: SocketAddr,
        tls: Option<ServerTls>,
        plaintext: bool,
    ) -> Result<Self, Error> {
        if tls.is_none() && !plaintext && !address.ip().is_loopback() {
            return Err(Error(format!(
                "{address} is not loopback, so it needs a TLS certificate and key, or plaintext asked for by name"
            )));
        }
        let tls = tls.map(|files| files.load().map(|config| (files, config))).transpose()?;
        let socket = listen(address)
            .map_err(|error| Error(format!("cannot listen on {address}: {error}")))?;
        Ok(Self { socket, tls })
    }

    /// The address, with the port that was chosen if none was given.
    pub fn address(&self) -> String {
        self.socket.local_addr().map(|address| address.to_string()).unwrap_or_default()
    }

    /// Serves for ever.
    pub async fn serve(mut self, router: Router) {
        let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        let (mut loaded, mut reload_failed) = (Instant::now(), false);
        loop {
            let Ok((stream, _)) = self.socket.accept().await else {
                // Out of descriptors, most likely.
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let Ok(permit) = Arc::clone(&room).try_acquire_owned() else { continue };
            if let Some((files, config)) =
                self.tls.as_mut().filter(|_| loaded.elapsed() > RELOAD_EVERY)
            {
                // Halfway through a rotation the files do not match, and the last good ones serve.
                let outcome = files.load().map(|new| *config = new);
                if let (Err(error), false) = (&outcome, reload_failed) {
                    tracing::warn!("{error}; keeping the last certificate");
                }
                (loaded, reload_failed) = (Instant::now(), outcome.is_err());
            }
            let (router, tls) =
                (router.clone(), self.tls.as_ref().map(|(_, config)| Arc::clone(config)));
            tokio::spawn(async move {
                greet(stream, tls, router).await;
                drop(permit);
            });
        }
    }
}

async fn greet(stream: TcpStream, tls: Option<Arc<ServerConfig>>, router: Router) {
    let _ = stream.set_nodelay(true);
    // Each is boxed, so that a connection holds the memory of only the step that it is at.
    let Some(tls) = tls else { return Box::pin(converse(stream, None, router)).await };
    if let Ok(Ok(stream)) =
        Box::pin(tokio::time::timeout(PATIENCE, TlsAcceptor::from(tls).accept(stream))).await
    {
        let certificate = stream
            .get_ref()
            .1
            .peer_certificates()
            .and_then(|chain| ClientCertificate::parse(chain.first()?));
        Box::pin(converse(Box::new(stream), certificate, router)).await;
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    certificate: Option<ClientCertificate>,
    router: Router,
) {
    let asked = Arc::new(AtomicBool::new(false));
    let noted = Arc::clone(&asked);
    let service = router.map_request(move |mut request: axum::http::Request<_>| {
        noted.store(true, Ordering::Relaxed);
        certificate.clone().map(|certificate| request.extensions_mut().insert(certificate));
        request
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new());
    let mut http2 = builder.http2();
    http2.timer(TokioTimer::new()).keep_alive_interval(PATIENCE).keep_alive_timeout(PATIENCE);
    http2.max_concurrent_streams(MOST_CALLS_PER_CONNECTION);
    let silent = async {
        tokio::time::sleep(PATIENCE).await;
        if asked.load(Ordering::Relaxed) {
            std::future::pending().await
        }
    };
    tokio::select! {
        _ = builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)) => {}
        () = silent => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_unspecified_address_takes_both_families() {
        let listener = listen("[::]:0".parse().unwrap()).unwrap();
        let port = listener.local_addr().unwrap().port();
        let hosts = ["127.0.0.1", "::1"]
            .into_iter()
            .filter(|host| std::net::TcpListener::bind((*host, 0)).is_ok());
        for host in hosts {
            TcpStream::connect((host, port)).await.unwrap();
        }
    }
}
