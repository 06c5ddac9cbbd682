//! Opening a gRPC channel over any stream, with or without TLS.

use std::io;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, ToSocketAddrs};
use tokio_rustls::TlsConnector;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status};

use crate::error::Error;
use crate::tls::ClientTls;

/// The collector's usual port.
pub const DEFAULT_PORT: u16 = 7470;
/// The time for connecting, and for an answer to a ping.
const PATIENCE: Duration = Duration::from_secs(10);

/// A channel that sends credentials with each call. It does not reconnect: dial again, which reads
/// rotated certificates and tokens too.
pub type Connection = InterceptedService<Channel, Bearer>;

/// The credentials that go with each call.
#[derive(Debug, Clone, Default)]
pub struct Bearer {
    /// A bearer token.
    pub token: Option<String>,
    /// The person behind a shared token, for the server's log.
    pub user: Option<String>,
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(token) = &self.token {
            let value = format!("Bearer {}", token.trim())
                .parse()
                .map_err(|_| Status::unauthenticated("the token is not one line of text"))?;
            request.metadata_mut().insert("authorization", value);
        }
        if let Some(user) =
            self.user.as_ref().and_then(|user| user.parse::<AsciiMetadataValue>().ok())
        {
            request.metadata_mut().insert("ration-user", user);
        }
        Ok(request)
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

async fn in_time<T, E: std::fmt::Display>(
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, Error> {
    let done = tokio::time::timeout(PATIENCE, work)
        .await
        .map_err(|_| Error(format!("no answer within {PATIENCE:?}")))?;
    done.map_err(|error| Error(error.to_string()))
}

/// Speaks gRPC over an open stream.
pub async fn dial(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    tls: Option<&ClientTls>,
    bearer: Bearer,
) -> Result<Connection, Error> {
    let stream: Box<dyn Stream> = match tls {
        Some(tls) => {
            let name = tls
                .server_name
                .clone()
                .try_into()
                .map_err(|_| Error(format!("{:?} is not a host name", tls.server_name)))?;
            Box::new(in_time(TlsConnector::from(tls.load()?).connect(name, stream)).await?)
        }
        None => Box::new(stream),
    };
    let once = Mutex::new(Some(TokioIo::new(stream)));
    let connector = tower::service_fn(move |_| {
        std::future::ready(
            once.lock().take().ok_or_else(|| io::Error::other("the connection was lost")),
        )
    });
    let endpoint = Endpoint::from_static("http://ration")
        .http2_keep_alive_interval(PATIENCE)
        .keep_alive_timeout(PATIENCE);
    Ok(InterceptedService::new(in_time(endpoint.connect_with_connector(connector)).await?, bearer))
}

/// The same over a new TCP connection.
pub async fn dial_tcp(
    address: impl ToSocketAddrs,
    tls: Option<&ClientTls>,
    bearer: Bearer,
) -> Result<Connection, Error> {
    let stream = in_time(TcpStream::connect(address)).await?;
    let _ = stream.set_nodelay(true);
    dial(stream, tls, bearer).await
}

/// A collector's URL, taken apart.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Url {
    /// Whether it is `https`.
    pub tls: bool,
    /// The host's name or address.
    pub host: String,
    /// The port, 7470 unless given.
    pub port: u16,
}

impl std::str::FromStr for Url {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parsed = text.parse::<tonic::transport::Uri>().ok().and_then(|uri| {
            let tls = [("https", true), ("http", false)]
                .into_iter()
                .find(|(scheme, _)| uri.scheme_str() == Some(scheme))?
                .1;
            let port = if uri.authority()?.as_str().ends_with(uri.host()?) {
                DEFAULT_PORT
            } else {
                uri.port_u16()?
            };
            Some(Self { tls, host: uri.host()?.trim_matches(['[', ']']).to_owned(), port })
        });
        parsed.ok_or_else(|| {
            Error(format!("{text:?} is not a URL such as https://collector:{DEFAULT_PORT}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_urls() {
        ration_fuzz::text(
            &["https://collector:7470", "http://[::1]/", "http://u@10.0.0.1"],
            |text| {
                assert!(text.parse::<Url>().map_or(true, |url| text.contains(&url.host)));
            },
        );
    }
}
