//! Frames that cross from one function of a card to the port of the other.

use std::any::Any;
use std::mem::{swap, take};

use super::PORTS;
use crate::device::{Host, Sibling};
use crate::ether::frame::{Cast, Headers};
use crate::mlx5::Mlx5;
use crate::mlx5::receive::{BUDGET, Source};
use crate::mlx5::sq::Sq;
use crate::port::{Arrival, Port};
use crate::report::Counters;

/// The card's other function.
pub struct Partner<'a> {
    pub card: &'a mut Mlx5,
    port: &'a mut Port,
    counters: &'a mut Counters,
    masters: bool,
}

/// What becomes of a frame from port 2 while receive is merged.
enum Route {
    Wait,
    /// On to the first function's root table.
    First,
    /// The second function's port or vport does not let it in.
    Refused(Arrival),
    /// Through the demux table, back to the second function's root table.
    Back,
}

impl<'a> Partner<'a> {
    pub fn new(sibling: Sibling<'a>) -> Option<Partner<'a>> {
        let device: &mut dyn Any = sibling.device;
        Some(Partner {
            card: device.downcast_mut()?,
            port: sibling.port,
            counters: sibling.counters,
            masters: sibling.masters,
        })
    }

    /// Exchanges all that belongs to the physical ports of the two functions.
    fn trade_ports(&mut self, card: &mut Mlx5, counters: &mut Counters) {
        swap(&mut card.physical, &mut self.card.physical);
        swap(&mut card.statistics.port, &mut self.card.statistics.port);
        swap(&mut counters.frames_sent, &mut self.counters.frames_sent);
        swap(
            &mut counters.dropped_link_down,
            &mut self.counters.dropped_link_down,
        );
    }

    /// Lets `card` work with this function's port in the place of its own.
    pub fn lend_port(
        &mut self,
        card: &mut Mlx5,
        host: &mut Host,
        work: impl FnOnce(&mut Mlx5, &mut Host, &mut Port) -> bool,
    ) -> bool {
        self.trade_ports(card, &mut host.report.counters);
        let busy = work(card, host, self.port);
        self.trade_ports(card, &mut host.report.counters);
        busy
    }
}

/// The merge happens where flow steering starts, so the second function's port and vport come
/// before it. For a frame that goes back, the first function's verdict is left in place.
fn route(first: &mut Mlx5, masters: bool, second: &Mlx5, frame: &[u8], arrival: Arrival) -> Route {
    if !second.physical.link_up || !second.hca.is_running() {
        return Route::Refused(arrival);
    }
    let ready = masters && first.live.steering.has_rules();
    if arrival == Arrival::Waits && !ready && first.live.demux.is_none() {
        return Route::Wait;
    }
    let fits = second.physical.fits(frame.len()) && second.vport_fits(frame.len());
    if !fits || !second.vport_accepts(frame) {
        return Route::Refused(Arrival::Passes);
    }
    if first.reaches_demux(frame) {
        Route::Back
    } else if masters || arrival == Arrival::Passes {
        Route::First
    } else {
        Route::Wait
    }
}

/// Takes frames from a port for as long as `arrive` disposes of them.
fn drain(
    card: &mut Mlx5,
    port: &mut Port,
    mut arrive: impl FnMut(&mut Mlx5, &[u8], Arrival) -> bool,
) -> bool {
    let mut frame = take(&mut card.frame);
    let mut taken = 0;
    while taken < BUDGET
        && let Some(arrival) = port.peek(&mut frame)
    {
        card.clock.arrival = port.arrived();
        if !arrive(card, &frame, arrival) {
            break;
        }
        port.consume();
        taken += 1;
    }
    card.clock.arrival = None;
    card.frame = frame;
    taken != 0
}

impl Mlx5 {
    /// Whether a queue's frames leave by the other function's port.
    pub(in crate::mlx5) fn crosses_over(&self, sq: &Sq) -> bool {
        let Some((lag, tisn)) = self.card_lag().zip(sq.tisn) else {
            return false;
        };
        let Some(tis) = self.live.tises.get(tisn) else {
            return false;
        };
        let own = u32::from(self.options.function) + 1;
        let port = match (tis.strict, tis.affinity) {
            (true, 0) => own,
            (true, named) => named,
            (false, 0) => lag.remap[(tisn % PORTS) as usize],
            (false, named) => lag.remap[named as usize - 1],
        };
        port != own
    }

    fn reaches_demux(&mut self, frame: &[u8]) -> bool {
        let live = &mut self.live;
        if live.demux.is_none() {
            return false;
        }
        live.steering.exit = live.demux;
        let (headers, ports) = (Headers::parse(frame), &live.vxlan_ports);
        live.steering
            .walk(frame, &headers, ports, &mut self.verdict);
        live.steering.exit = None;
        self.verdict.exited
    }

    /// Serves the function's wire, and its share of port 2's if receive is merged. Each function
    /// stops at a frame that is for the other, so the wire's order is kept.
    pub(in crate::mlx5) fn serve_wires(
        &mut self,
        host: &mut Host,
        port: &mut Port,
        partner: Option<&mut Partner>,
    ) -> bool {
        match partner.filter(|_| self.card_lag().is_some_and(|lag| lag.merged)) {
            None => self.serve_wire(host, port),
            Some(second) if self.options.function == 0 => {
                self.serve_wire(host, port) | self.take_merged(host, second)
            }
            Some(first) => self.take_rest(host, port, first),
        }
    }

    /// The first function's share of port 2.
    fn take_merged(&mut self, host: &mut Host, second: &mut Partner) -> bool {
        let Partner { card, port, .. } = second;
        drain(self, port, |first, frame, arrival| {
            let Route::First = route(first, host.bus_master, card, frame, arrival) else {
                return false;
            };
            if host.bus_master {
                // It came in through the second function's vport, which counts it.
                swap(&mut first.statistics.vport, &mut card.statistics.vport);
                let taken = first.steer(host, frame, Source::Wire(arrival));
                swap(&mut first.statistics.vport, &mut card.statistics.vport);
                if !taken {
                    return false;
                }
            } else {
                host.report.counters.dropped_link_down += 1;
            }
            let physical = &mut card.statistics.port;
            physical.count_received(Cast::of(frame), frame.len());
            host.report.counters.frames_merged += 1;
            true
        })
    }

    /// The second function's share.
    fn take_rest(&mut self, host: &mut Host, port: &mut Port, first: &mut Partner) -> bool {
        drain(self, port, |second, frame, arrival| {
            match route(first.card, first.masters, second, frame, arrival) {
                Route::Wait | Route::First => false,
                Route::Refused(arrival) => second.arrive(host, frame, arrival),
                Route::Back => {
                    let taken = second.arrive(host, frame, arrival);
                    if taken {
                        let Mlx5 { live, verdict, .. } = &mut *first.card;
                        live.steering.count(verdict, frame.len());
                        host.report.counters.frames_demuxed += 1;
                    }
                    taken
                }
            }
        })
    }
}
