//! `service`.

use anyhow::Result;
use clap::Subcommand;

use crate::api::Client;
use crate::records::Catalogue;
use crate::show::{self, Format, Page, row};

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Service {
    /// List the services
    List(Format),
    /// List a service's instances
    Info {
        #[command(flatten)]
        page: Page,
        #[command(flatten)]
        format: Format,
        /// The service
        name: String,
    },
}

fn tags(service: &crate::records::Service) -> String {
    format!("[{}]", service.tags.join(","))
}

impl Service {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        match self {
            Self::List(format) => {
                format
                    .print(api.get("services"), async |all: Vec<Catalogue>| {
                        show::table(
                            "Service Name|Tags|Namespace",
                            all.iter().flat_map(|of| {
                                of.services
                                    .iter()
                                    .map(|it| row![it.service_name, tags(it), of.namespace])
                            }),
                        );
                        Ok(())
                    })
                    .await
            }
            Self::Info { page, format, name } => {
                let row = |it: &crate::records::Service| {
                    row![
                        it.job_id,
                        format!("{}:{}", it.address, it.port),
                        tags(it),
                        format.id(&it.node_id),
                        format.id(&it.alloc_id)
                    ]
                };
                format
                    .list(
                        page.of(api.get(&format!("service/{name}"))),
                        "service registrations",
                        "Job ID|Address|Tags|Node ID|Alloc ID",
                        row,
                    )
                    .await
            }
        }
    }
}
