//! The things that happen to a running port. Each returns the losses that it may cause.

use mlx_pmd::model::{Fault, Profile};
use mlx_pmd::*;

use crate::audit::Loss::{self, *};
use crate::frames::sent_by;
use crate::session::{AnyPort, Session, largest};
use crate::traffic::Lane;

type Losses = &'static [Loss];

/// How many regions are registered at a time.
const REGIONS: usize = 4;

impl Session<'_> {
    pub fn episode(&mut self) {
        self.calm();
        let losses = match self.soak.dice.below(20) {
            0..=2 => self.amid_traffic(Self::change_filter),
            3 => self.amid_traffic(Self::change_rss),
            4..=6 => self.amid_traffic(Self::change_rules),
            7 | 8 => self.amid_traffic(Self::register),
            9 => self.amid_traffic(Self::move_pages),
            10 => self.amid_traffic(Self::open_sender),
            11 => self.overload(),
            12 => self.receive_error(),
            13 => self.false_length(),
            14 => self.send_error(),
            15 => self.receive_overrun(),
            16 => self.send_overrun(),
            17 => self.flap(),
            18 => self.restart(),
            _ => self.drop_receiver(),
        };
        self.drain();
        self.audit(losses);
        // What the fault or change left behind has to carry traffic without a loss.
        self.calm();
        self.drain();
        self.audit(&[]);
    }

    /// No more than the rings can take.
    fn trickle(&mut self) {
        let most = self.soak.dice.pick(&[2, self.rx_ring, self.rx_ring]) / 2;
        let count = self.soak.dice.within(1..=most);
        self.offer(count);
    }

    fn calm(&mut self) {
        for _ in 0..self.soak.dice.within(1..=16) {
            self.trickle();
            self.forward();
        }
        self.settle();
    }

    fn amid_traffic(&mut self, change: fn(&mut Self)) -> Losses {
        self.trickle();
        change(self);
        &[]
    }

    /// The fault is withdrawn if `traffic` does not meet it.
    fn with_fault(&mut self, fault: Fault, traffic: fn(&mut Self)) {
        self.model().fault(fault);
        traffic(self);
        self.model().clear_faults();
    }

    fn overload(&mut self) -> Losses {
        self.offer(self.rx_ring * 3);
        self.soak.note("overload");
        &[NoBuffer]
    }

    fn receive_error(&mut self) -> Losses {
        let (syndrome, vendor) = (self.soak.dice.pick(&[0x02, 0x04, 0x22]), 0x51);
        self.with_fault(Fault::ReceiveError { syndrome, vendor }, Self::trickle);
        &[BadCompletion, NoBuffer]
    }

    fn false_length(&mut self) -> Losses {
        let fault = Fault::ReceiveLength(self.soak.dice.pick(&[0, 13, 1600, 65_535]));
        let before = self.model().counters().frames_received;
        self.with_fault(fault, Self::trickle);
        self.book.false_lengths += u64::from(self.model().counters().frames_received > before);
        &[BadCompletion]
    }

    fn send_error(&mut self) -> Losses {
        let (syndrome, vendor) = (self.soak.dice.pick(&[0x02, 0x04, 0x15]), 0x68);
        self.trickle();
        self.with_fault(Fault::SendError { syndrome, vendor }, Self::drain);
        &[NotSent]
    }

    fn receive_overrun(&mut self) -> Losses {
        self.trickle();
        self.with_fault(Fault::CompletionOverrun, Self::trickle);
        &[NotReceived, NoBuffer]
    }

    fn send_overrun(&mut self) -> Losses {
        self.trickle();
        self.with_fault(Fault::CompletionOverrun, Self::drain);
        &[NotSent]
    }

    fn flap(&mut self) -> Losses {
        let wire = self.soak.dice.below(self.cards.len());
        for plugged in [false, true] {
            self.trickle();
            self.setup.models[wire].fault(Fault::Link(plugged));
            self.unplugged[wire] = !plugged;
            self.settle();
            // A bond's queues move only at a poll.
            if self.soak.dice.one_in(2) {
                self.serve_card();
            }
            let up = plugged || self.cards.len() == 2;
            assert_eq!(self.port.link().unwrap().up, up);
            self.forward();
            self.calm();
            self.serve_card();
        }
        self.soak.note("link flapped");
        &[LinkDown]
    }

    fn restart(&mut self) -> Losses {
        self.trickle();
        self.port.port_mut().stop().unwrap();
        self.drop_queues();
        self.start();
        self.soak.note("port stopped and started");
        &[NotReceived]
    }

    /// Only a new start brings the queue back.
    fn drop_receiver(&mut self) -> Losses {
        self.trickle();
        let queue = self.soak.dice.below(self.rx.len());
        self.rx[queue].queue = None;
        self.soak.note("receive queue dropped");
        self.remove_rules();
        self.drain();
        self.write_off();
        self.audit(&[NotReceived]);
        self.calm();
        self.drain();
        // The other queues take its flows. Without any, those find no buffer.
        let alone = self.rx.len() == 1;
        self.audit(if alone { &[NotReceived, NoBuffer] } else { &[] });
        self.restart();
        &[NotReceived, NoBuffer]
    }

    fn open_sender(&mut self) {
        if let AnyPort::Bonded(bond) = &self.port
            && self.tx.len() < largest().tx_queues
        {
            self.tx.push(Lane::new(bond.open_tx_queue().unwrap()));
            self.soak.note("send queue opened on a bond");
        }
    }

    fn move_pages(&mut self) {
        if self.model().profile() == Profile::Cx3 {
            return;
        }
        let change = self.soak.dice.below(1200) as i32 - self.extra_pages;
        let before = self.model().counters().firmware_pages as i64;
        self.model().fault(Fault::RequestPages(change));
        self.settle();
        self.serve_card();
        let after = self.model().counters().firmware_pages as i64;
        assert_eq!(after - before, change.into());
        self.extra_pages += change;
        self.soak.note(match change {
            0.. => "firmware asked for pages",
            _ => "firmware offered pages back",
        });
    }

    /// Registers memory, sends a frame from it, and drops the oldest region.
    fn register(&mut self) {
        self.drain();
        let (soak, card, mut frame) = (&mut *self.soak, &self.cards[0], Vec::new());
        let (ticket, len) = (soak.frames.next(&mut soak.dice), 4096 << soak.dice.below(5));
        let (queue, start) = (
            soak.dice.below(self.tx.len()),
            soak.dice.below(len - ticket.len),
        );
        soak.frames.write(ticket, &mut frame);
        frame[..6].copy_from_slice(&sent_by(queue));
        let mut config = RegionConfig::from(Access::LOCAL_WRITE);
        config.method = Some(soak.dice.pick(card.registration_methods()));
        let memory = Memory::new(&soak.domain, len).unwrap();
        let mut region = card.register(memory, config).unwrap();
        region.write(start, &frame).unwrap();

        let (lane, range) = (&mut self.tx[queue], start..start + ticket.len);
        let sent = lane.queue.as_mut().unwrap().send_from(&region, &[range]);
        assert_eq!(sent, Ok(1));
        lane.due.push_back(ticket);
        self.book.taken += 1;
        if self.regions.len() == REGIONS {
            self.regions.pop_front().unwrap().deregister().unwrap();
        }
        self.regions.push_back(region);
        soak.note("memory registered and sent from");
    }
}
