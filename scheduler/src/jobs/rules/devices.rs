//! The `device` blocks: whole devices, and shares of one.

use std::cmp::Reverse;

use drover_model::job::{Device, Task};
use drover_model::{DeviceGroup, DeviceId, DeviceInstance, Share, Shortfall};

use super::device_match::{DeviceMatcher, add_to_key};
use crate::{Ask, Assigner, Assignment, Candidate, Filter, Key, Rejection, Scorer};

/// Rules out the nodes that lack such devices, used or not.
#[derive(Default)]
pub(super) struct HostDevices(DeviceMatcher);

impl Filter for HostDevices {
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
        let node = candidate.node();
        for (_, block) in candidate.ask().group().devices() {
            if !node.devices.iter().any(|group| self.0.matching(block, node, group).count() > 0) {
                // A plugin that is restarting must not cost its node every system job.
                let no = Rejection::unavailable(format!("missing devices: {}", describe(block)));
                let names =
                    Vec::from_iter(node.devices.iter().map(|it| self.0.describe(block, it)));
                return Err(if names.is_empty() { no } else { no.found(names.join(", ")) });
            }
        }
        Ok(())
    }

    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        ask.group().devices().for_each(|(_, block)| key.add((&block.name, &block.constraints)));
    }
}

fn describe(block: &Device) -> String {
    let constraints = block.constraints.iter().map(|rule| format!(" with {rule}"));
    constraints.fold(block.name.clone(), |text, more| text + &more)
}

/// Picks the devices. As a scorer, it prefers the nodes whose devices meet the blocks' affinities.
#[derive(Default)]
pub(super) struct Devices(DeviceMatcher);

/// How often a choice is taken back, on one node, before a group's blocks count as not fitting there.
const MOST_RETRIES: u32 = 256;

/// A block with its position among all of its group, and its task.
type Block<'a> = (usize, (&'a Task, &'a Device));

/// A device that a block could have.
struct Offered<'a> {
    instance: &'a DeviceInstance,
    free: Share,
    affinity: f32,
}

/// The devices for one block.
struct Pick<'a> {
    /// The block's position among all of its group.
    position: usize,
    task: &'a Task,
    block: &'a Device,
    group: &'a DeviceGroup,
    devices: Vec<Offered<'a>>,
    /// How many more of the group would have done.
    spare: usize,
}

impl Pick<'_> {
    fn affinity(&self) -> f32 {
        self.devices.iter().map(|it| it.affinity).sum::<f32>() / self.devices.len().max(1) as f32
    }
}

impl Devices {
    /// The healthy devices of `group` that suit `block`, with what is free of each beside the earlier `picks`.
    fn offered<'a>(
        &'a self,
        candidate: &Candidate<'a>,
        block: &'a Device,
        group: &'a DeviceGroup,
        picks: &[Pick<'_>],
    ) -> impl Iterator<Item = Offered<'a>> {
        let node = candidate.node();
        let free = move |id: DeviceId| {
            let holds = |pick: &&Pick<'_>| {
                pick.devices.iter().any(|held| pick.group.id_of(held.instance) == id)
            };
            let own = picks.iter().filter(holds).map(|pick| pick.block.share_of_each());
            own.fold(candidate.free_share(&id), |free, share| free - share)
        };
        let healthy = self.0.matching(block, node, group).filter(|instance| instance.healthy);
        healthy.map(move |instance| Offered {
            instance,
            free: free(group.id_of(instance)),
            affinity: self.0.affinity(block, node, group, instance),
        })
    }

    /// The devices for all blocks, or else the block that finds none, with the picks before it.
    fn pick<'a>(
        &'a self,
        candidate: &Candidate<'a>,
    ) -> Result<Vec<Pick<'a>>, (&'a Device, Vec<Pick<'a>>)> {
        let groups = &candidate.node().devices;
        let mut blocks = Vec::from_iter(candidate.ask().group().devices().enumerate());
        // One that has few to choose from must not find them taken by one that had many.
        blocks.sort_by_cached_key(|&(_, (_, block))| {
            let choice = |group| self.0.matching(block, candidate.node(), group).count();
            (
                groups.iter().map(choice).sum::<usize>(),
                Reverse((block.count, block.share_of_each())),
            )
        });
        let mut picks = Vec::new();
        let mut retries = MOST_RETRIES;
        if self.extend(candidate, &blocks, &mut picks, &mut retries) {
            picks.sort_unstable_by_key(|pick| pick.position);
            return Ok(picks);
        }
        // Where the best choices end is what is reported.
        for block @ (_, (_, wanted)) in &blocks {
            match self.choices(candidate, block, &picks, false).into_iter().next() {
                Some(pick) => picks.push(pick),
                None => return Err((wanted, picks)),
            }
        }
        Ok(picks)
    }

    /// Adds a pick for each of `blocks`, and takes back a choice that leaves none for a later one.
    fn extend<'a>(
        &'a self,
        candidate: &Candidate<'a>,
        blocks: &[Block<'a>],
        picks: &mut Vec<Pick<'a>>,
        retries: &mut u32,
    ) -> bool {
        let Some((block, later)) = blocks.split_first() else { return true };
        for pick in self.choices(candidate, block, picks, !later.is_empty()) {
            picks.push(pick);
            if self.extend(candidate, later, picks, retries) {
                return true;
            }
            picks.pop();
            let Some(left) = retries.checked_sub(1) else { break };
            *retries = left;
        }
        false
    }

    /// The ways to meet a block, the best first: one from each group, or with `all` also each other device for a share.
    fn choices<'a>(
        &'a self,
        candidate: &Candidate<'a>,
        &(position, (task, block)): &Block<'a>,
        picks: &[Pick<'a>],
        all: bool,
    ) -> Vec<Pick<'a>> {
        let share = block.share_of_each();
        let mut choices = Vec::new();
        for group in &candidate.node().devices {
            let offered = self.offered(candidate, block, group, picks);
            let mut devices = Vec::from_iter(offered.filter(|it| it.free >= share));
            let Some(spare) = devices.len().checked_sub(block.count as usize) else { continue };
            devices.sort_by(|a, b| b.affinity.total_cmp(&a.affinity).then(a.free.cmp(&b.free)));
            let pick = |devices| Pick { position, task, block, group, devices, spare };
            if all && share < Share::WHOLE {
                devices.dedup_by_key(|it| it.free);
                choices.extend(devices.into_iter().map(|device| pick(vec![device])));
            } else {
                devices.truncate(block.count as usize);
                choices.push(pick(devices));
            }
        }
        // Among equals, the fullest device and then the fullest group, which leaves others whole.
        let left = |pick: &Pick<'_>| (pick.devices.first().map(|it| it.free), pick.spare);
        choices.sort_by(|a, b| b.affinity().total_cmp(&a.affinity()).then(left(a).cmp(&left(b))));
        choices
    }
}

fn exhausted(block: &Device) -> Rejection {
    Rejection::exhausted(smol_str::format_smolstr!("devices: {}", block.name))
}

impl Assigner for Devices {
    fn assign(
        &self,
        candidate: &Candidate<'_>,
        assignment: &mut Assignment<'_>,
    ) -> Result<(), Rejection> {
        if !candidate.ask().has_devices() {
            return Ok(());
        }
        for Pick { task, block, group, devices, .. } in
            self.pick(candidate).map_err(|(block, _)| exhausted(block))?
        {
            let instances = Vec::from_iter(devices.iter().map(|it| it.instance));
            if !assignment.take_devices(task, group, &instances, block.share_of_each()) {
                return Err(exhausted(block));
            }
        }
        Ok(())
    }

    fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
        if !candidate.ask().has_devices() {
            return Ok(());
        }
        self.pick(candidate).map(drop).map_err(|(block, _)| exhausted(block))
    }

    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        ask.group().devices().for_each(|(_, block)| add_to_key(block, key));
    }

    fn shortfalls(&self, candidate: &Candidate<'_>) -> Vec<Shortfall> {
        let Err((block, picks)) = self.pick(candidate) else { return Vec::new() };
        let groups = candidate.node().devices.iter();
        let groups = groups.map(|group| self.offered(candidate, block, group, &picks));
        let wanted = block.share_of_each();
        vec![if wanted < Share::WHOLE {
            let free = groups.flatten().map(|it| it.free).max().unwrap_or_default();
            Shortfall::Share { device: block.name.clone(), wanted, free }
        } else {
            let free = groups.map(|all| all.filter(|it| it.free == Share::WHOLE).count()).max();
            Shortfall::amount(&block.name, "", block.count, free.unwrap_or(0) as u64)
        }]
    }
}

impl Scorer for Devices {
    fn score(&self, candidate: &Candidate<'_>) -> Option<f32> {
        let ask = Some(candidate.ask()).filter(|ask| ask.has_devices())?;
        let choosy = ask.group().devices().filter(|(_, it)| !it.affinities.is_empty()).count();
        let picks = (choosy > 0).then(|| self.pick(candidate).ok())??;
        Some(picks.iter().map(Pick::affinity).sum::<f32>() / choosy as f32).filter(|it| *it != 0.0)
    }

    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        Assigner::key(self, ask, key);
    }
}
