//! The map of nodes, and one node.

use std::sync::Arc;

use askama::Template;
use drover_model::{Drain, Eligibility, Node, NodeId};
use drover_rpc::calls::{self, Listed, Listing, Load, RegionLoad};

use super::alloc::AllocTable;
use super::form::Form;
use super::load::Legend;
use super::pager::{Pager, Search};
use super::resources::DeviceTable;
use super::{links, page, words};
use crate::host::{Api, Refusal};
use crate::router::Verb::{Get, Put};
use crate::router::{Answered, Router};

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/ui/clients", map);
    router.on(Get, "/ui/clients/:node", one);
    router.on(Put, "/ui/clients/:node", act);
}

/// The one word for whether a node takes work.
fn condition(node: &Node) -> &'static str {
    match node {
        Node { drain: Some(_), .. } => "draining",
        Node {
            status: drover_model::NodeStatus::Ready,
            eligibility: Eligibility::Ineligible,
            ..
        } => "ineligible",
        node => node.status.as_str(),
    }
}

#[derive(Template)]
#[template(path = "nodes.html")]
struct Map<'a> {
    search: Search,
    region: &'a RegionLoad,
    legend: Legend<'a>,
    pager: Pager,
}

async fn map(api: Arc<Api>) -> Answered {
    let listing = Pager::listing(&*api);
    let search = Search::by_text(&*api);
    let call =
        calls::GetLoad { listing: listing.clone(), search: search.text.clone(), with_total: true };
    let mut region = api.call(call).await?;
    let pager = Pager::cut(&*api, &mut region.listed, |(node, _)| node.position(&listing));
    region.listed.sort_by(|(this, _), (that, _)| {
        (&this.datacenter, &this.name).cmp(&(&that.datacenter, &that.name))
    });
    page::show(
        &api.site(),
        "clients",
        "Nodes",
        &Map { search, legend: Legend::of(&region.total), region: &region, pager },
    )
}

#[derive(Template)]
#[template(path = "node.html")]
struct Page<'a> {
    node: &'a Node,
    load: &'a Load,
    legend: Legend<'a>,
    devices: DeviceTable<'a>,
    allocs: AllocTable,
    pager: Pager,
}

async fn one(api: Arc<Api>) -> Answered {
    let (id, mut only): (NodeId, _) = (api.id("node")?, Listing::default());
    only.prefix = id.to_string();
    let (node, load) = api
        .call(calls::GetLoad::new(only))
        .await?
        .listed
        .pop()
        .ok_or_else(|| Refusal::not_found("node"))?;
    let mut listing = Pager::listing(&*api);
    let mut call = calls::NodeAllocs::new(id);
    listing.reverse = true;
    call.page = Some(listing.clone());
    let mut allocs = api.call(call).await?;
    let pager = Pager::cut(&*api, &mut allocs.set.0, |alloc| alloc.position(&listing));
    // The holders of its devices need not be on this page of its allocations.
    let all = match node.devices.is_empty() {
        true => calls::Allocs::default(),
        false => api.call(calls::NodeAllocs::new(id)).await?,
    };
    let content = Page {
        node: &node,
        load: &load,
        legend: Legend::of(&load),
        devices: DeviceTable::of(&node, &all.set.0),
        allocs: AllocTable(allocs),
        pager,
    };
    page::show(&api.site(), "clients", &node.name, &content)
}

async fn act(api: Arc<Api>) -> Answered {
    let (id, form): (NodeId, _) = (api.id("node")?, Form::read(&*api).await?);
    match form.text("action") {
        "drain" => {
            let drain = Drain {
                deadline: form.parse("deadline")?,
                ignore_system_jobs: !form.text("keep_system").is_empty(),
                ..Drain::default()
            };
            api.call(calls::DrainNode::new(id, Some(drain))).await
        }
        "cancel" => {
            let call = calls::DrainNode { mark_eligible: true, ..calls::DrainNode::new(id, None) };
            api.call(call).await
        }
        "eligible" => api.call(calls::SetEligibility::new(id, Eligibility::Eligible)).await,
        "ineligible" => api.call(calls::SetEligibility::new(id, Eligibility::Ineligible)).await,
        other => Err(Refusal::invalid(format!("{other:?} cannot be done to a node"))),
    }?;
    Ok(page::see(&format!("/ui/clients/{id}")))
}
