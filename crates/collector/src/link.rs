//! The two ends of an agent's gRPC stream.
//!
//! tonic's own server keeps buffers of twice a stream's largest message for as long as that lasts, which for
//! 5,000 nodes is more than all their pods take. These ends keep none between messages.

use axum::body::{Body, BodyDataStream};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use prost::Message;
use ration_api::changes::TAKES_CHANGES;
use ration_proto::v1::{AgentMessage, Command};
use tokio_stream::{Stream, StreamExt};
use tokio_util::bytes::BytesMut;
use tokio_util::codec::{Decoder, LengthDelimitedCodec};
use tonic::Status;
use tonic::codec::{BufferSettings, EncodeBody};
use tonic_prost::ProstEncoder;

use crate::nodes::LARGEST_REPORT_BYTES;

pub(crate) struct Upstream {
    body: BodyDataStream,
    frames: LengthDelimitedCodec,
    unread: BytesMut,
}

impl Upstream {
    pub(crate) fn new(body: Body) -> Self {
        // A message comes after a flag and its length.
        let frames = LengthDelimitedCodec::builder()
            .length_field_offset(1)
            .max_frame_length(LARGEST_REPORT_BYTES)
            .new_codec();
        Self { body: body.into_data_stream(), frames, unread: BytesMut::new() }
    }

    /// None once the agent has hung up. Nothing is lost if this is dropped halfway.
    pub(crate) async fn message(&mut self) -> Result<Option<AgentMessage>, Status> {
        let too_large = |_| {
            Status::out_of_range(format!(
                "a message past {} MiB is too large",
                LARGEST_REPORT_BYTES >> 20
            ))
        };
        loop {
            if let Some(frame) = self.frames.decode(&mut self.unread).map_err(too_large)? {
                self.unread = BytesMut::from(&self.unread[..]);
                let message = AgentMessage::decode(&frame[..]);
                return message
                    .map(Some)
                    .map_err(|error| Status::invalid_argument(error.to_string()));
            }
            let Some(Ok(bytes)) = self.body.next().await else { return Ok(None) };
            self.unread.extend_from_slice(&bytes);
        }
    }
}

/// The answer that carries these commands, until one is an error.
pub(crate) fn downstream(
    commands: impl Stream<Item = Result<Command, Status>> + Send + 'static,
) -> Response {
    let encoder = ProstEncoder::new(BufferSettings::new(256, 4096));
    let body = EncodeBody::new_server(encoder, commands, None, Default::default(), None);
    ([(header::CONTENT_TYPE.as_str(), "application/grpc"), (TAKES_CHANGES, "1")], Body::new(body))
        .into_response()
}
