//! A receive ring. Its doorbell is a 16-bit count of requests in host memory.

use std::sync::Arc;

use super::cq;
use super::layout::data_segment;
use super::ring::{Entry, Ring, Shape};
use super::sq::SEGMENT;
use crate::device::Host;
use crate::icm::keys::{Access, Keys};
use crate::icm::mtt::Mtt;
use crate::range::range_at;

/// Ends a scatter list early.
const TERMINATOR: u32 = 0x100;

pub enum Misplaced {
    TooLong,
    Denied(String),
}

pub struct Rq {
    qpn: u32,
    ring: Arc<Ring>,
    shape: Shape,
    pub record: u64,
    posted: u16,
    consumed: u16,
    /// Set once its record made no sense. It takes no more frames.
    broken: bool,
}

impl Rq {
    pub fn new(qpn: u32, ring: Arc<Ring>, shape: Shape, record: u64) -> Rq {
        Rq {
            qpn,
            ring,
            shape,
            record,
            posted: 0,
            consumed: 0,
            broken: false,
        }
    }

    #[inline]
    pub fn has_request(&mut self, host: &mut Host) -> bool {
        if self.posted == self.consumed && !self.broken {
            // Its page cannot be unmapped without a violation.
            let posted = host.dma.acquire(self.record);
            let posted = posted.map_or(self.posted, |word| word as u16);
            let waiting = posted.wrapping_sub(self.consumed);
            self.broken = u32::from(waiting) > self.shape.size();
            if self.broken {
                host.report.violation(format_args!(
                    "QP {:#x}: its record says that {waiting} requests wait in a ring of {}",
                    self.qpn,
                    self.shape.size()
                ));
            } else {
                self.posted = posted;
            }
        }
        self.posted != self.consumed
    }

    /// Writes `data` to the buffers of the next request.
    #[inline]
    pub fn scatter(&self, keys: &Keys, mtt: Mtt, pd: u32, data: &[u8]) -> Result<(), Misplaced> {
        let (start, mut rest) = (self.shape.place(self.consumed.into()), data);
        for at in (0..1 << self.shape.log_stride).step_by(SEGMENT) {
            let mut segment = [0; SEGMENT];
            let mut copied = mtt.dma.read(self.ring.address(start + at), &mut segment);
            let key = data_segment::key.get(&segment);
            if key == TERMINATOR {
                break;
            }
            let room = match data_segment::byte_count.get(&segment) {
                0 => 1 << 31,
                count => count as usize,
            };
            let (now, later) = rest.split_at(room.min(rest.len()));
            let bytes = range_at(data_segment::address.get64(&segment), now.len() as u64);
            keys.translate(mtt, Access::LocalWrite { pd }, key, bytes, |bus, piece| {
                copied = copied.and_then(|()| mtt.dma.write(bus, &now[piece]));
            })
            .and_then(|()| copied.map_err(|error| error.to_string()))
            .map_err(Misplaced::Denied)?;
            if later.is_empty() {
                return Ok(());
            }
            rest = later;
        }
        Err(Misplaced::TooLong)
    }

    /// Moves past the next request, and starts its completion.
    #[inline]
    pub fn consume(&mut self) -> Entry {
        let index = self.consumed;
        self.consumed = index.wrapping_add(1);
        cq::completion(self.qpn, index.into())
    }
}
