//! `kubeturn plan`.

mod markdown;
pub mod view;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client};
use kubeturn_api::{ClusterConfig, Plan, names};
use kubeturn_controller::{PLAN_KEY, PreviewLine};
use kubeturn_core::list;
use serde_json::{Value, json};

use super::{Installation, ask, find_config, job, validate};
use crate::kubeconfig::KubeconfigArgs;
use crate::output::{BAD, Exit, GOOD, print};

#[derive(clap::Args)]
pub struct Args {
    /// A file with a ClusterConfig; - is standard input. By default, the cluster's own is planned
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    file: Option<PathBuf>,
    /// Exit with 4 if anything would change
    #[arg(long)]
    detailed_exitcode: bool,
    #[command(flatten)]
    installation: Installation,
    /// The form of the output; markdown suits a pull request
    #[arg(short, long, value_enum, default_value_t)]
    output: Form,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Form {
    #[default]
    Text,
    Json,
    Markdown,
}

impl Args {
    pub async fn run(self, cluster: &KubeconfigArgs) -> Result<Exit> {
        let mut given = None;
        if let Some(file) = &self.file {
            let mut reading = validate::read(file)?;
            // The guards are left to the cluster, which has the real nodes.
            given = reading.parsed.take();
            if given.is_none() {
                let json = json!({"verdict": "Refused", "reason": "InvalidSpec", "problems": reading.problems});
                let text = validate::describe(file, &reading.problems);
                return self.show(&json, &text, &markdown::refusal("InvalidSpec", &text)).map(|()| Exit::Refused);
            } else if !reading.others.is_empty() {
                eprintln!(
                    "Only the ClusterConfig is planned; references are read from the cluster. Left out: {}",
                    list(reading.others)
                );
            }
        }
        let client = cluster.client().await?;
        let controller = self.installation.controller(&client).await?;
        let live = find_config(&client).await?;
        let spec =
            given.or_else(|| live.clone()).context("the cluster has no ClusterConfig yet; name a file with -f")?.spec;
        let mut candidate = ClusterConfig::new(names::CLUSTER, spec);
        if let Some(why) = objection(&client, &candidate, live.is_some()).await? {
            return self.refused("InvalidSpec", &why);
        }
        candidate.metadata.annotations = live.and_then(|live| live.metadata.annotations).map(|mut annotations| {
            annotations.retain(|name, _| names::OBSERVED.contains(&name.as_str()));
            annotations
        });
        match job::run(&client, &controller, PLAN_KEY, &json!(candidate)).await? {
            PreviewLine::Planned(plan) => self.planned(&plan),
            PreviewLine::Refused { reason, message } => self.refused(&reason, &message),
            PreviewLine::Failed(why) | PreviewLine::Working(why) => bail!("the plan did not finish: {why}"),
            PreviewLine::Inspected(_) => bail!("the Job answered another question"),
        }
    }

    fn show(&self, json: &Value, text: &str, markdown: &str) -> Result<()> {
        match self.output {
            Form::Text => print(text),
            Form::Json => print(&format!("{json:#}\n")),
            Form::Markdown => print(markdown),
        }
    }

    fn refused(&self, reason: &str, message: &str) -> Result<Exit> {
        let json = json!({"verdict": "Refused", "reason": reason, "message": message});
        let text = format!("{BAD}{reason}:{BAD:#} {message}\nNothing was changed.\n");
        self.show(&json, &text, &markdown::refusal(reason, message))?;
        Ok(Exit::Refused)
    }

    fn planned(&self, plan: &Plan) -> Result<Exit> {
        let verdict = if plan.groups.is_empty() {
            String::new()
        } else {
            format!("{GOOD}The rehearsal passed.{GOOD:#} Nothing was changed.\n")
        };
        let json = json!({"verdict": "Passed", "plan": plan});
        self.show(&json, &(view::describe(plan) + &verdict), &markdown::describe(plan))?;
        Ok(if self.detailed_exitcode && !plan.groups.is_empty() { Exit::Pending } else { Exit::Success })
    }
}

/// The installed CRD may be older than this program, and admission has a say too.
async fn objection(client: &Client, candidate: &ClusterConfig, exists: bool) -> Result<Option<String>> {
    let api = Api::<ClusterConfig>::all(client.clone());
    let tried = async {
        let answer = if exists {
            let params = PatchParams::default().dry_run().validation_strict();
            let patch = serde_json::from_value(json!([{"op": "add", "path": "/spec", "value": candidate.spec}]));
            api.patch(names::CLUSTER, &params, &Patch::<()>::Json(patch.map_err(kube::Error::SerdeError)?)).await
        } else {
            api.create(&PostParams { dry_run: true, ..PostParams::default() }, candidate).await
        };
        match answer {
            Err(kube::Error::Api(status)) if matches!(status.code, 400 | 422) => Ok(Some(status.message)),
            answer => answer.map(|_| None),
        }
    };
    ask("try the ClusterConfig as a dry run", tried).await
}
