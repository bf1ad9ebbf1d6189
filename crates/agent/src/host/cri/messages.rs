//! The few fields of CRI v1 that are needed, declared here so that building needs no protoc.

use std::collections::HashMap;

use prost::Message;

use super::Container;

#[derive(Clone, Message)]
pub struct ListRequest {
    #[prost(message, optional, tag = 1)]
    pub filter: Option<Filter>,
}

#[derive(Clone, Message)]
pub struct Filter {
    #[prost(map = "string, string", tag = 4)]
    pub label_selector: HashMap<String, String>,
}

#[derive(Clone, Message)]
pub struct ListResponse {
    #[prost(message, repeated, tag = 1)]
    pub containers: Vec<Container>,
}

/// A false `verbose` is not sent, so this also serves as a request to remove.
#[derive(Clone, Message)]
pub struct ById {
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(bool, tag = 2)]
    pub verbose: bool,
}

#[derive(Clone, Message)]
pub struct StatusResponse {
    #[prost(message, optional, tag = 1)]
    pub status: Option<Status>,
    #[prost(map = "string, string", tag = 2)]
    pub info: HashMap<String, String>,
}

#[derive(Clone, Message)]
pub struct Status {
    #[prost(int64, tag = 4)]
    pub created_at: i64,
    #[prost(int32, tag = 7)]
    pub exit_code: i32,
    #[prost(string, tag = 10)]
    pub reason: String,
    #[prost(string, tag = 11)]
    pub message: String,
    #[prost(string, tag = 15)]
    pub log_path: String,
}

#[derive(Clone, Message)]
pub struct ExecRequest {
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(string, repeated, tag = 2)]
    pub command: Vec<String>,
    #[prost(int64, tag = 3)]
    pub timeout: i64,
}

#[derive(Clone, Message)]
pub struct ExecResponse {
    #[prost(bytes, tag = 1)]
    pub stdout: Vec<u8>,
    #[prost(int32, tag = 3)]
    pub exit_code: i32,
}

/// For an image's status, and to pull it.
#[derive(Clone, Message)]
pub struct ImageRequest {
    #[prost(message, optional, tag = 1)]
    pub image: Option<ImageName>,
}

#[derive(Clone, Message)]
pub struct ImageName {
    #[prost(string, tag = 1)]
    pub image: String,
}

#[derive(Clone, Message)]
pub struct ImageResponse {
    #[prost(message, optional, tag = 1)]
    pub image: Option<()>,
}

#[derive(Clone, Message)]
pub struct StopRequest {
    #[prost(string, tag = 1)]
    pub id: String,
    /// Seconds between SIGTERM and SIGKILL.
    #[prost(int64, tag = 2)]
    pub timeout: i64,
}

#[derive(Clone, Message)]
pub struct FilesystemsResponse {
    #[prost(message, repeated, tag = 1)]
    pub images: Vec<Filesystem>,
    #[prost(message, repeated, tag = 2)]
    pub containers: Vec<Filesystem>,
}

#[derive(Clone, Message)]
pub struct Filesystem {
    #[prost(message, optional, tag = 2)]
    pub id: Option<FilesystemId>,
}

#[derive(Clone, Message)]
pub struct FilesystemId {
    #[prost(string, tag = 1)]
    pub mountpoint: String,
}

#[derive(Clone, Message)]
pub struct VersionResponse {
    /// Of the kubelet's own runtime API.
    #[prost(string, tag = 1)]
    pub version: String,
    #[prost(string, tag = 2)]
    pub runtime_name: String,
    #[prost(string, tag = 3)]
    pub runtime_version: String,
    #[prost(string, tag = 4)]
    pub runtime_api_version: String,
}

#[derive(Clone, Message)]
pub struct RuntimeConfigResponse {
    #[prost(message, optional, tag = 1)]
    pub linux: Option<LinuxConfig>,
}

#[derive(Clone, Message)]
pub struct LinuxConfig {
    #[prost(int32, tag = 1)]
    pub cgroup_driver: i32,
}
