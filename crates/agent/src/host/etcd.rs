//! The local etcd member, through its JSON gateway.

use std::fs;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http_body_util::BodyExt;
use kube::Config;
use kubeturn_api::{EtcdMember, EtcdView, Version};
use kubeturn_core::manifest::Manifest;
use kubeturn_core::{items, text};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::bolt;
use super::http::Http;

const STATUS_TIMEOUT: Duration = Duration::from_secs(4);
const CHUNK_TIMEOUT: Duration = Duration::from_secs(30);
const CHECKSUM_BYTES: usize = 32;
/// A compaction and a defragmentation together must fit in the controller's deadline for a read-only Job.
const UPKEEP_TIMEOUT: Duration = Duration::from_secs(150);
/// Lets watches and paged lists get past the revision that is about to be compacted.
const COMPACTION_GRACE: Duration = Duration::from_secs(5);

pub struct Etcd {
    url: String,
    /// kubeadm's `certificatesDir`.
    pki: PathBuf,
}

pub struct Cluster {
    pub view: EtcdView,
    /// The local member's place in the view.
    pub own: Option<usize>,
    pub database_bytes: u64,
    /// The local member's.
    pub version: String,
    /// In the order of the view.
    pub details: Vec<Member>,
}

pub struct Member {
    id: String,
    url: String,
    /// `None` if it does not answer.
    pub version: Option<Version>,
    pub file_bytes: u64,
    /// What a defragmentation would leave.
    pub used_bytes: u64,
}

impl Etcd {
    pub fn new(manifest: &Manifest, pki: &Path) -> Option<Self> {
        Some(Self { url: manifest.elements("advertise-client-urls").into_iter().next()?, pki: pki.join("etcd") })
    }

    fn client(&self, url: &str) -> Result<Http> {
        let file = |name: &str| Some(self.pki.join(name).display().to_string());
        let mut config = Config::new(url.parse()?);
        config.root_cert_file = Some(self.pki.join("ca.crt"));
        config.auth_info.client_certificate = file("healthcheck-client.crt");
        config.auth_info.client_key = file("healthcheck-client.key");
        Http::new(config)
    }

    /// Fails unless a new connection with this client certificate and key gets an answer. Both are in base64.
    pub async fn accepts(&self, certificate: String, key: String) -> Result<()> {
        let mut config = Config::new(self.url.parse()?);
        config.root_cert_file = Some(self.pki.join("ca.crt"));
        config.auth_info.client_certificate_data = Some(certificate);
        config.auth_info.client_key_data = Some(key.into());
        Http::new(config)?.post("/v3/maintenance/status", &json!({})).await?.granted().map(drop)
    }

    async fn call(&self, url: &str, path: &str, body: Value) -> Result<Value> {
        let answer = self.client(url)?.post(path, &body).await.with_context(|| format!("etcd at {url} fails"))?;
        ensure!(answer.is_ok(), "etcd at {url} answers {}", answer.complaint());
        Ok(answer.json())
    }

    async fn status(&self, url: &str) -> Result<Value> {
        let status = tokio::time::timeout(STATUS_TIMEOUT, self.call(url, "/v3/maintenance/status", json!({}))).await;
        status.with_context(|| format!("etcd at {url} does not answer"))?
    }

    pub async fn cluster(&self) -> Result<Cluster> {
        let own = self.status(&self.url).await?;
        let list = self.call(&self.url, "/v3/cluster/member/list", json!({})).await?;
        let members = items(&list["members"]);
        let describe = async |member: &Value| {
            let status = self.status(text(&member["clientURLs"][0])).await;
            let peer = text(&member["peerURLs"][0]).parse::<http::Uri>().ok();
            let address = peer.as_ref().and_then(http::Uri::host).unwrap_or_default().trim_matches(['[', ']']);
            let told = |field: &str| status.as_ref().map_or("", |status| text(&status[field]));
            let details = Member {
                id: text(&member["ID"]).into(),
                url: text(&member["clientURLs"][0]).into(),
                version: Version::read(told("version")),
                file_bytes: told("dbSize").parse().unwrap_or(0),
                used_bytes: told("dbSizeInUse").parse().unwrap_or(0),
            };
            let seen = EtcdMember {
                // A member that was added and has not started has no name yet.
                name: member["name"].as_str().unwrap_or(address).into(),
                address: address.into(),
                healthy: member["isLearner"] != true && status.is_ok_and(|status| status["leader"].is_string()),
                leader: member["ID"] == own["leader"],
            };
            (seen, details)
        };
        // Alarms are read from the status, since /readyz ignores NOSPACE and the alarm call needs a quorum.
        let alarms = items(&own["errors"]).iter().filter_map(|error| text(error).split_once("alarm:"));
        let mut alarms: Vec<_> = alarms.map(|(_, alarm)| alarm.trim().to_owned()).collect();
        alarms.sort();
        alarms.dedup();
        let (seen, details) = futures::future::join_all(members.iter().map(describe)).await.into_iter().unzip();
        Ok(Cluster {
            view: EtcdView { members: seen, alarms },
            own: members.iter().position(|member| member["ID"] == own["header"]["member_id"]),
            database_bytes: text(&own["dbSize"]).parse().unwrap_or(0),
            version: text(&own["version"]).into(),
            details,
        })
    }

    /// Spares the cluster an election. Does nothing on a follower or a lone member.
    pub async fn hand_over(&self) -> Result<()> {
        let Cluster { view, own, details, .. } = self.cluster().await?;
        let leads = own.is_some_and(|own| view.members[own].leader);
        if leads && let Some(successor) = view.members.iter().position(|member| member.healthy && !member.leader) {
            self.call(&self.url, "/v3/maintenance/transfer-leadership", json!({"targetID": details[successor].id}))
                .await?;
            tracing::info!("handed etcd's leadership to {}", view.members[successor].name);
        }
        Ok(())
    }

    /// Drops every value that has been replaced or deleted, and waits until the local member has freed their pages.
    pub async fn compact(&self) -> Result<()> {
        let any_read = self.call(&self.url, "/v3/kv/range", json!({"key": BASE64_STANDARD.encode("/")})).await?;
        tokio::time::sleep(COMPACTION_GRACE).await;
        let request = json!({"revision": any_read["header"]["revision"], "physical": true});
        match self.upkeep(&self.url, "/v3/kv/compaction", &request).await {
            // Nothing has been written since the last compaction.
            Err(error) if error.to_string().contains("has been compacted") => Ok(()),
            compacted => compacted.context("cannot compact etcd"),
        }
    }

    /// Has the local member write its file anew. It answers nothing meanwhile.
    pub async fn defragment(&self) -> Result<()> {
        self.defragment_at(&self.url).await
    }

    pub async fn defragment_member(&self, member: &Member) -> Result<()> {
        self.defragment_at(&member.url).await
    }

    async fn defragment_at(&self, url: &str) -> Result<()> {
        self.upkeep(url, "/v3/maintenance/defragment", &json!({})).await.context("cannot defragment etcd")
    }

    /// Lifts every member's alarm of this kind.
    pub async fn disarm(&self, kind: &str) -> Result<()> {
        let raised = self.call(&self.url, "/v3/maintenance/alarm", json!({"action": "GET"})).await?;
        for alarm in items(&raised["alarms"]).iter().filter(|alarm| alarm["alarm"] == kind) {
            let request = json!({"action": "DEACTIVATE", "memberID": alarm["memberID"], "alarm": kind});
            self.call(&self.url, "/v3/maintenance/alarm", request).await?;
        }
        Ok(())
    }

    /// Writes a key outside Kubernetes' own, and deletes it.
    pub async fn try_a_write(&self) -> Result<()> {
        let key = json!({"key": BASE64_STANDARD.encode("kubeturn-probe")});
        self.call(&self.url, "/v3/kv/put", key.clone()).await?;
        self.call(&self.url, "/v3/kv/deleterange", key).await.map(drop)
    }

    async fn upkeep(&self, url: &str, path: &str, request: &Value) -> Result<()> {
        self.client(url)?.post_patiently(path, request, UPKEEP_TIMEOUT).await?.granted().map(drop)
    }

    /// Writes the format of `etcdctl snapshot save`: the database, then its SHA-256. Free pages are left blank.
    pub async fn snapshot(&self, path: &Path) -> Result<()> {
        let folder = path.parent().context("a snapshot needs a folder")?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        let response = self.client(&self.url)?.stream("/v3/maintenance/snapshot", &json!({})).await?;
        ensure!(response.status().is_success(), "etcd answers {}", response.status());
        let mut body = response.into_body();
        let (mut unparsed, mut last, mut hash) = (Vec::new(), Vec::new(), Sha256::new());
        while let Some(frame) =
            tokio::time::timeout(CHUNK_TIMEOUT, body.frame()).await.context("etcd stopped sending")?
        {
            unparsed.extend(frame?.into_data().unwrap_or_default());
            while let Some(end) = unparsed.iter().position(|byte| *byte == b'\n') {
                let message: Value = serde_json::from_slice(unparsed.drain(..=end).as_slice())?;
                hash.update(&last);
                last = BASE64_STANDARD.decode(text(&message["result"]["blob"]))?;
                file.write_all(&last)?;
            }
        }
        ensure!(last.len() == CHECKSUM_BYTES && hash.finalize()[..] == last, "the snapshot's checksum is wrong");
        let length = file.stream_position()? - CHECKSUM_BYTES as u64;
        bolt::blank_free_pages(file.as_file(), length).context("cannot blank the snapshot's free pages")?;
        let mut hash = Sha256::new();
        file.rewind()?;
        io::copy(&mut file.as_file().take(length), &mut hash)?;
        file.write_all(&hash.finalize())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(fs::File::open(folder)?.sync_all()?)
    }
}
