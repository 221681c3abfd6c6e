//! The loop that gives foca its datagrams and timers.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use foca::{AccumulatingRuntime, Foca, NoCustomBroadcast, PostcardCodec, State, Timer};
use rand::rngs::StdRng;
use tokio::net::UdpSocket;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

use super::identity::{Departure, Identity, Member};
use super::packet::{Envelope, Packet};

/// How often failed servers are looked for, which is what heals a partition.
const RECONNECT_EVERY: Duration = Duration::from_secs(3);
const COMPLAIN_EVERY: Duration = Duration::from_secs(10);
const USUAL_SIZE: NonZeroU32 = NonZeroU32::new(15).unwrap();

#[derive(Debug)]
pub(crate) enum Order {
    /// Answers whether the server at the address is another one.
    Greet(SocketAddr, oneshot::Sender<bool>),
    Dismiss {
        address: SocketAddr,
        forget: bool,
    },
    /// Answers once the new keys are in use.
    Rekey(Envelope, oneshot::Sender<()>),
    Stop {
        for_good: bool,
    },
}

pub(crate) struct Swim {
    foca: Foca<Identity, PostcardCodec, StdRng, NoCustomBroadcast>,
    effects: AccumulatingRuntime<Identity>,
    envelope: Envelope,
    /// The datagrams that are to be sent.
    pub(crate) outbox: Vec<(Vec<u8>, SocketAddr)>,
    timers: BTreeMap<Instant, Vec<Timer<Identity>>>,
    greetings: HashMap<u64, oneshot::Sender<bool>>,
    published: Vec<foca::Member<Identity>>,
    members: watch::Sender<Arc<[Member]>>,
    next_complaint: Instant,
}

impl Swim {
    pub(crate) fn new(me: Identity, envelope: Envelope) -> (Self, watch::Receiver<Arc<[Member]>>) {
        let mut config = foca::Config::new_lan(USUAL_SIZE);
        // One pool spans all regions, so a probe must allow for a continent's round trip.
        config.probe_period = Duration::from_millis(1500);
        config.probe_rtt = Duration::from_millis(600);
        config.periodic_announce_to_down_members = None;
        let (members, receiver) = watch::channel(me.member(false).into_iter().collect());
        let swim = Self {
            foca: Foca::new(me, config, rand::make_rng(), PostcardCodec),
            effects: AccumulatingRuntime::new(),
            envelope,
            outbox: Vec::new(),
            timers: BTreeMap::new(),
            greetings: HashMap::new(),
            published: Vec::new(),
            members,
            next_complaint: Instant::now(),
        };
        (swim, receiver)
    }

    /// The only part that does I/O.
    pub(crate) async fn run(
        mut self,
        socket: UdpSocket,
        mut orders: mpsc::UnboundedReceiver<Order>,
    ) {
        let mut datagram = vec![0; 2048];
        let mut reconnect = tokio::time::interval(RECONNECT_EVERY);
        let mut has_left = false;
        while !has_left {
            let due = self.timers.keys().next().copied();
            let outcome = tokio::select! {
                received = socket.recv_from(&mut datagram) => match received {
                    Ok((length, from)) => self.receive(&datagram[..length], from),
                    Err(_refused_by_a_peer) => Ok(()),
                },
                () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                    self.fire_next_timers()
                }
                _ = reconnect.tick() => {
                    self.reconnect();
                    Ok(())
                }
                order = orders.recv() => match order {
                    Some(Order::Greet(address, reply)) => {
                        self.greet(address, reply);
                        Ok(())
                    }
                    Some(Order::Dismiss { address, forget }) => self.dismiss(address, forget),
                    Some(Order::Rekey(envelope, done)) => {
                        self.envelope = envelope;
                        let _given_up = done.send(());
                        Ok(())
                    }
                    Some(Order::Stop { for_good: true }) => {
                        has_left = true;
                        self.leave();
                        Ok(())
                    }
                    Some(Order::Stop { .. }) | None => break,
                },
            };
            if let Err(error) = outcome {
                tracing::debug!(%error, "gossip passed over a message");
            }
            self.carry_out();
            for (datagram, to) in std::mem::take(&mut self.outbox) {
                if let Err(error) = socket.send_to(&datagram, to).await {
                    tracing::debug!(%to, %error, "cannot send gossip");
                }
            }
        }
        // The closing of `orders` tells `Gossip::stop` that the port is free.
        drop(socket);
    }

    /// One that fails must not take the others with it: foca sets each again only when it fires.
    pub(crate) fn fire_next_timers(&mut self) -> Result<(), foca::Error> {
        let mut outcome = Ok(());
        for timer in self.timers.pop_first().into_iter().flat_map(|(_, timers)| timers) {
            outcome = self.foca.handle_timer(timer, &mut self.effects).and(outcome);
        }
        outcome
    }

    pub(crate) fn receive(&mut self, datagram: &[u8], from: SocketAddr) -> Result<(), foca::Error> {
        match self.envelope.open(datagram) {
            Ok(Packet::Swim(bytes)) => self.foca.handle_data(&bytes, &mut self.effects)?,
            Ok(Packet::Who { one_time_token }) => {
                self.send(
                    &Packet::Me { one_time_token, identity: self.foca.identity().clone() },
                    from,
                );
            }
            Ok(Packet::Me { one_time_token, identity }) => {
                let is_other = identity.address != self.foca.identity().address;
                let _given_up =
                    self.greetings.remove(&one_time_token).map(|reply| reply.send(is_other));
                if is_other {
                    self.foca.announce(identity, &mut self.effects)?;
                }
            }
            Err(why) if Instant::now() >= self.next_complaint => {
                self.next_complaint = Instant::now() + COMPLAIN_EVERY;
                tracing::warn!(%from, "dropped a gossip message: {why}");
            }
            Err(_) => {}
        }
        Ok(())
    }

    pub(crate) fn greet(&mut self, address: SocketAddr, reply: oneshot::Sender<bool>) {
        let one_time_token = rand::random();
        self.greetings.retain(|_, reply| !reply.is_closed());
        self.greetings.insert(one_time_token, reply);
        self.send(&Packet::Who { one_time_token }, address);
    }

    fn reconnect(&mut self) {
        let is_failed = |member: &&foca::Member<Identity>| {
            member.state() == State::Down && member.id().standing == Departure::Staying
        };
        let failed: Vec<SocketAddr> =
            self.published.iter().filter(is_failed).map(|member| member.id().address).collect();
        for address in failed {
            self.send(&Packet::Who { one_time_token: 0 }, address);
        }
    }

    fn dismiss(&mut self, address: SocketAddr, forget: bool) -> Result<(), foca::Error> {
        let standing = if forget { Departure::Forgotten } else { Departure::Left };
        let found = self.foca.iter_membership_state().find(|member| member.id().address == address);
        let farewell = found.map(|member| foca::Member::down(member.id().successor(standing)));
        self.foca.apply_many(farewell.into_iter(), true, &mut self.effects)
    }

    pub(crate) fn leave(&mut self) {
        let farewell = self.foca.identity().successor(Departure::Left);
        let changed = self.foca.change_identity(farewell, &mut self.effects);
        if let Err(error) = changed.and_then(|()| self.foca.leave_cluster(&mut self.effects)) {
            tracing::warn!(%error, "cannot tell the other servers that this one leaves");
        }
    }

    fn send(&mut self, packet: &Packet, to: SocketAddr) {
        self.outbox.extend(self.envelope.seal(packet).into_iter().map(|datagram| (datagram, to)));
    }

    /// Does what foca has asked for, and publishes any change in the members.
    pub(crate) fn carry_out(&mut self) {
        while let Some((to, bytes)) = self.effects.to_send() {
            self.send(&Packet::Swim(bytes.into()), to.address);
        }
        while let Some((delay, timer)) = self.effects.to_schedule() {
            self.timers.entry(Instant::now() + delay).or_default().push(timer);
        }
        while self.effects.to_notify().is_some() {}

        let mut known: Vec<_> = self.foca.iter_membership_state().cloned().collect();
        known.sort_by_key(|member| member.id().address);
        if known != self.published {
            let me = self.foca.identity();
            let others = known.iter().filter(|member| member.id().address != me.address);
            let others =
                others.filter_map(|member| member.id().member(member.state() == State::Down));
            let mut members: Vec<Member> = others.chain(me.member(false)).collect();
            members.sort_by(|a, b| {
                (&a.card.region, &a.card.name).cmp(&(&b.card.region, &b.card.name))
            });
            self.members.send_replace(members.into());
            self.published = known;
        }
    }
}
