//! A container runtime that runs nothing, for a kubelet in rehearsal. It is the same whichever runtime the node has.

use std::convert::Infallible;
use std::path::Path;

use anyhow::{Context, Result};
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Bytes, Incoming};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::net::UnixListener;

use super::messages::{LinuxConfig, RuntimeConfigResponse, VersionResponse};

const CGROUPFS: i32 = 1;

/// From the name of a method to the message that answers it.
type Answers = fn(&str) -> Vec<u8>;

/// All that a kubelet asks before it has started. An empty message is a valid answer of any type.
pub fn empty_runtime(method: &str) -> Vec<u8> {
    match method {
        "Version" => VersionResponse {
            version: "0.1.0".into(),
            runtime_name: "kubeturn".into(),
            runtime_version: env!("CARGO_PKG_VERSION").into(),
            runtime_api_version: "v1".into(),
        }
        .encode_to_vec(),
        // The other driver needs systemd, which is out of the rehearsal's reach.
        "RuntimeConfig" => {
            RuntimeConfigResponse { linux: Some(LinuxConfig { cgroup_driver: CGROUPFS }) }.encode_to_vec()
        }
        _ => Vec::new(),
    }
}

/// Answers in the background until the program ends.
pub fn serve(socket: &Path, answers: Answers) -> Result<()> {
    let listener = UnixListener::bind(socket).with_context(|| format!("cannot listen on {}", socket.display()))?;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let service = service_fn(move |request| respond(request, answers));
            tokio::spawn(http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service));
        }
    });
    Ok(())
}

async fn respond(
    request: Request<Incoming>,
    answers: Answers,
) -> Result<Response<impl Body<Data = Bytes, Error = Infallible>>> {
    let message = answers(request.uri().path().rsplit('/').next().unwrap_or_default());
    request.into_body().collect().await?;
    // gRPC: a byte that says "not compressed", the length, and the message.
    let frame = [&[0][..], &u32::try_from(message.len())?.to_be_bytes(), &message].concat();
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", HeaderValue::from(0));
    let body = Full::new(Bytes::from(frame)).with_trailers(async { Some(Ok(trailers)) });
    Ok(Response::builder().header("content-type", "application/grpc").body(body)?)
}
