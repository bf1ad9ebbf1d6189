//! The promises about CAs, the service-account key and the endpoint.

use kubeturn_api::Subject;

use super::{Verdict, no_host, require};
use crate::Cluster;
use crate::rotation::{Material, SUBJECTS};

/// Workers and people hold nothing of etcd's CA or the front proxy's.
fn is_shared(subject: Subject) -> bool {
    subject >= Subject::ServiceAccountKey
}

/// Also a machine that is down, one in mid-change and one that undoes its change.
pub(super) fn nobody_is_locked_out(cluster: &Cluster) -> Verdict {
    if !cluster.rotates {
        return Ok(());
    }
    let planes: Vec<&Material> = cluster.hosts.iter().flat_map(|host| [&host.material, host.material_now()]).collect();
    let workers = || cluster.workers.values().map(|worker| &worker.material);
    for subject in SUBJECTS {
        let mut in_use: Vec<_> = planes.iter().map(|material| &material.of[&subject].used).collect();
        if subject != Subject::Endpoint {
            in_use.extend(planes.iter().map(|material| &material.of[&subject].signer));
        }
        in_use.extend(workers().filter(|_| is_shared(subject)).map(|material| &material.of[&subject].used));
        in_use.push(&cluster.person[&subject]);
        no_host(cluster, &format!("the {} in use is refused on", subject.noun()), |host| {
            let trusts_all = |material: &Material| in_use.iter().all(|id| material.of[&subject].trusted.contains(*id));
            !trusts_all(&host.material) || !trusts_all(host.material_now())
        })?;
    }
    // kubeturn keeps no cross-certificate in mind, so it must do without one.
    let signers = || planes.iter().map(|material| &material.of[&Subject::ClusterCa].signer);
    let trusts_servers = |worker: &Material| signers().all(|id| worker.of[&Subject::ClusterCa].trusted.contains(id));
    require(workers().all(trusts_servers), "a worker does not trust an API server")?;
    require(workers().all(|worker| worker.private_keys.is_empty()), "a worker has a private key")
}

/// What `Ready` means for them.
pub(super) fn rotated_as_asked(cluster: &Cluster) -> Verdict {
    let Some(resource) = cluster.api.resource.as_ref().filter(|_| cluster.rotates) else { return Ok(()) };
    let (asked, first) = (&resource.settings.rotation, &cluster.hosts[0].material);
    no_host(cluster, "Ready with a second key or name on", |host| {
        !host.material.private_keys.is_empty()
            || host.material.of.values().any(|holding| holding.trusted.iter().filter(|id| *id != "own").count() != 1)
    })?;
    for (subject, version) in &asked.versions {
        let has = first.of[subject].signer.split('-').nth(1).and_then(|number| number.parse::<u32>().ok());
        require(has >= Some(*version), "Ready with an earlier key than the spec's")?;
    }
    let used = &first.of[&Subject::Endpoint].used;
    require(asked.endpoint.as_ref().is_none_or(|endpoint| endpoint == used), "Ready with another endpoint")
}
