//! Tools that drive kubeadm, and write its configuration again from their own.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Installer {
    ClusterApi,
    Kubespray,
    Minikube,
}

impl fmt::Display for Installer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ClusterApi => "Cluster API",
            Self::Kubespray => "Kubespray",
            Self::Minikube => "minikube",
        })
    }
}
