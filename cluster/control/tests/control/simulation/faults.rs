//! What goes wrong, and how each thing ends.

use std::time::Duration;

use drover_control::node::Event;
use drover_model::Index;
use drover_state::raft::ServerId;
use drover_state::raft::simulation::Conditions;
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::servers::Servers;
use super::world::{Happening, World, trace};
use crate::alone::{DAY, HOUR};

#[derive(Clone, Copy, Debug)]
pub(super) enum Remedy {
    StartServer(ServerId),
    HealServers,
    StartAgent(usize),
    Reconnect(usize),
    SetClock(ServerId),
    Restore,
}

impl World {
    pub(super) fn inject_fault(&mut self) {
        let any = *self.servers.ids().choose(&mut self.rng).unwrap();
        let server =
            self.servers.group.leader().filter(|_| self.rng.random_ratio(2, 3)).unwrap_or(any);
        let at = self.rng.random_range(0..self.nodes.len());
        let span =
            if self.rng.random() { self.millis(0, 8_000) } else { self.millis(8_000, 70_000) };
        let step = *[-DAY, -HOUR, -20, 20, HOUR, DAY].choose(&mut self.rng).unwrap();
        let remedy = match self.rng.random_range(0..32) {
            0 => match self.lose_server(server) {
                Some(remedy) => remedy,
                None => return,
            },
            1..4 => self.crash(server),
            4..8 => {
                trace!(self.checker, "server {server} stalls for {span:?}");
                self.checker.leader_wakes(span);
                return self.servers.group.stall(server, span);
            }
            8..11 => self.partition(server, any),
            11..15 => self.kill_agent(at),
            15..23 => self.cut_off(at),
            23..27 => {
                trace!(self.checker, "the clock of server {server} steps to {step} s");
                self.servers.get(server).ahead = step;
                Remedy::SetClock(server)
            }
            27 => return self.nodes[at].ahead = step,
            28..31 => {
                self.kill_a_task(at);
                return self.step_node(at, Event::Wake, None);
            }
            _ => return self.lose_all_servers(span / 2),
        };
        self.after(span, Happening::Remedy(remedy));
    }

    pub(super) fn crash(&mut self, id: ServerId) -> Remedy {
        trace!(self.checker, "server {id} crashes");
        self.servers.group.crash(id);
        self.servers.get(id).leading = None;
        self.unpark(id);
        Remedy::StartServer(id)
    }

    fn partition(&mut self, one: ServerId, other: ServerId) -> Remedy {
        trace!(self.checker, "the network fails, at servers {one} and {other}");
        self.checker.network_is_sound(false);
        match self.rng.random_range(0..3) {
            0 => self.servers.group.isolate(one),
            1 => self.servers.group.cut(one, other),
            _ => self.servers.group.set_conditions(Conditions::ROUGH),
        }
        Remedy::HealServers
    }

    fn kill_agent(&mut self, at: usize) -> Remedy {
        let node = &mut self.nodes[at];
        trace!(self.checker, "{} loses its agent", node.spec.name);
        node.agent = None;
        self.checker.troubles(node.spec.id);
        self.checker.away.insert((node.spec.id, "agent"));
        Remedy::StartAgent(at)
    }

    fn cut_off(&mut self, at: usize) -> Remedy {
        let node = &mut self.nodes[at];
        trace!(self.checker, "{} is cut off", node.spec.name);
        node.cut.get_or_insert_default();
        self.checker.troubles(node.spec.id);
        self.checker.away.insert((node.spec.id, "network"));
        Remedy::Reconnect(at)
    }

    /// New, empty servers take their place, and get a backup only after `delay`.
    fn lose_all_servers(&mut self, delay: Duration) {
        let Some(leader) = self.servers.leader().filter(|_| !self.operator.must_restore) else {
            return;
        };
        if self.operator.backup.is_none() || self.rng.random() {
            self.back_up(&self.servers.state(leader).unwrap());
        }
        if self.operator.backup.is_none() {
            return;
        }
        trace!(self.checker, "all servers are lost");
        self.servers = Servers::new(self.rng.random(), self.servers.ids().len() as u64, self.now());
        self.checker.begins_anew();
        self.operator.must_restore = true;
        self.servers.ids().into_iter().for_each(|id| self.remedy(Remedy::StartServer(id)));
        (0..self.nodes.len()).for_each(|at| self.drop_question(at));
        self.after(delay, Happening::Remedy(Remedy::Restore));
    }

    pub(super) fn remedy(&mut self, remedy: Remedy) {
        trace!(self.checker, "{remedy:?}");
        match remedy {
            Remedy::StartServer(id) if self.servers.ids().contains(&id) => {
                self.servers.group.start(id).unwrap();
            }
            Remedy::StartServer(_) => {}
            Remedy::HealServers => {
                self.servers.group.heal();
                self.servers.group.set_conditions(Conditions::CALM);
                self.checker.network_is_sound(true);
            }
            Remedy::StartAgent(at) => {
                self.checker.away.remove(&(self.nodes[at].spec.id, "agent"));
                self.start_agent(at);
            }
            Remedy::Reconnect(at) => {
                let Some(held) = self.nodes[at].cut.take() else { return };
                self.checker.troubles(self.nodes[at].spec.id);
                self.checker.away.remove(&(self.nodes[at].spec.id, "network"));
                for happening in held {
                    // A call that has timed out went with its connection.
                    if !matches!(&happening, Happening::Arrive(_, sent) if !self.nodes[at].awaits(sent.serial))
                    {
                        self.after(Duration::ZERO, happening);
                    }
                }
            }
            Remedy::SetClock(id) => {
                self.servers.each.entry(id).and_modify(|server| server.ahead = 0);
            }
            Remedy::Restore => {
                let leader = self.servers.leader();
                let state = leader.and_then(|id| self.servers.state(id));
                self.operator.must_restore =
                    state.is_none_or(|state| state.rewound_at() == Index(0));
                if self.operator.must_restore {
                    leader.into_iter().for_each(|id| self.restore(id));
                    self.after(Duration::from_secs(2), Happening::Remedy(Remedy::Restore));
                }
            }
        }
    }

    /// No more faults begin, and no more tasks fail. Those under way end when they were to.
    pub(super) fn calm_down(&mut self) {
        trace!(self.checker, "the faults end");
        self.is_calm = true;
    }
}
