//! What the send queues of a port share, and creating one on the card.

use std::sync::Arc;

use super::change_state;
use super::cq::CompletionQueue;
use super::offload::Limits;
use super::request::{blocks_for, longest_inline, segments_for};
use crate::bus::{Doorbell, barrier};
use crate::datapath::{DoorbellRecord, Setup};
use crate::error::{Feature, Result};
use crate::ether::Affinity;
use crate::mem::Ring;
use crate::mlx5::backend::Command;
use crate::mlx5::backend::alloc_uar;
use crate::mlx5::backend::{Dependencies, Object, QueueMemory};
use crate::mlx5::clock::timestamp_format;
use crate::mlx5::lag::Failover;
use crate::mlx5::layout::caps::{INLINE_BY_VPORT, INLINE_NOT_REQUIRED};
use crate::mlx5::layout::descriptors::{BLOCK, MAX_SEGMENTS, QueueRecord, SEGMENT};
use crate::mlx5::layout::interface::UAR_SEND;
use crate::mlx5::layout::opcode;
use crate::mlx5::layout::port::{INLINE_IP, INLINE_L2, INLINE_NONE};
use crate::mlx5::layout::queues::*;
use crate::mlx5::{Card, vport};

/// An Ethernet header with one tag.
pub(super) const L2_INLINE: usize = 18;
/// The most that [`SendSetup::inline_bytes`] returns.
pub(super) const MAX_INLINE: usize = 78;

#[derive(Clone)]
pub(in crate::mlx5) struct SendSetup {
    tis: Arc<Tis>,
    inline_mode: u8,
    pub(super) common: Setup,
    pub(super) card: Arc<Card>,
}

/// A port of a bond, and what tells where its frames go now.
type Home = (usize, Arc<Failover>);

struct Tis {
    object: Arc<Object>,
    home: Option<Home>,
}

/// A ready SQ.
pub(super) struct SendQueue {
    pub blocks: Ring<BLOCK>,
    pub record: DoorbellRecord,
    pub doorbell: Doorbell<u64>,
    pub cq: CompletionQueue,
    pub object: Object,
}

impl SendQueue {
    /// Announces the blocks before `head`, given the first word of the newest request.
    #[inline(always)]
    pub fn ring_doorbell(&self, head: u32, newest: u64) {
        // The card may fetch the requests as soon as it sees the counter.
        barrier::to_device();
        self.record.publish(QueueRecord::send, head);
        self.doorbell.ring(newest);
    }
}

fn max_segments(card: &Card) -> usize {
    (usize::from(card.backend.caps().general.max_wqe_sz_sq) / SEGMENT).clamp(3, MAX_SEGMENTS)
}

impl SendSetup {
    pub fn create(card: &Arc<Card>, common: Setup, home: Option<Home>) -> Result<SendSetup> {
        let inline_mode = match card.backend.caps().ethernet.wqe_inline_mode {
            INLINE_NOT_REQUIRED => INLINE_NONE,
            INLINE_BY_VPORT => vport::context(&card.backend)?.min_wqe_inline_mode,
            _ => INLINE_L2,
        };
        let (wanted, most) = (card.options.inline_max, longest_inline(max_segments(card)));
        if wanted > most {
            let what = format!("txq_inline_max can be at most {most} on this card, not {wanted}");
            return Err(card
                .backend
                .unsupported(Feature::InlineSize { max: most }, what));
        }
        let input = CreateTisIn {
            // It is not strict, so that firmware's remap applies to it.
            affinity: home.as_ref().map_or(0, |&(port, _)| port as u8 + 1),
            transport_domain: card.transport_domain.number,
        };
        let create = Command::new(opcode::CREATE_TIS, &input);
        let dependencies = Dependencies::objects([&card.transport_domain]);
        let object =
            Object::create(&card.backend, &create, opcode::DESTROY_TIS, dependencies)?.into();
        Ok(SendSetup {
            tis: Arc::new(Tis { object, home }),
            inline_mode,
            common,
            card: card.clone(),
        })
    }

    pub(super) fn affinity(&self) -> Option<Affinity> {
        let &(home, ref failover) = self.tis.home.as_ref()?;
        let current = failover.port_for(home);
        Some(Affinity { home, current })
    }

    /// How much of each frame the card needs inside the request, to steer it before fetching the
    /// rest. As in DPDK: a tagged Ethernet header, then an IPv6 header, then a TCP header.
    pub(super) fn inline_bytes(&self) -> usize {
        match self.inline_mode {
            INLINE_NONE => 0,
            INLINE_L2 => L2_INLINE,
            INLINE_IP => 58,
            _ => MAX_INLINE,
        }
    }

    /// The segments of a multi-packet request, if the queue may post one.
    pub(super) fn multi_packet_segments(&self) -> Option<usize> {
        let card = &self.card;
        let offered = card.backend.caps().ethernet.enhanced_multi_pkt_send_wqe;
        // A request has one completion, and so one timestamp.
        let allowed = card.options.multi_packet_send && self.common.config.timestamps.is_none();
        (offered && allowed && self.inline_bytes() == 0).then(|| max_segments(card))
    }

    pub(super) fn limits(&self) -> Limits {
        let (has, caps) = (self.card.capabilities(), &self.card.backend.caps());
        Limits {
            checksums: has.tx_checksum,
            segmented: has.tso.then(|| 1 << caps.ethernet.max_lso_cap),
        }
    }

    /// The ring's length, which makes room for inlined frames as far as the card allows.
    pub(super) fn blocks(&self) -> usize {
        let (general, inline) = (
            &self.card.backend.caps().general,
            self.card.options.inline_max,
        );
        let per_frame = blocks_for(segments_for(inline, inline));
        let most = 1 << general.log_max_wq_sz.min(general.log_max_cq_sz).min(15);
        (self.common.config.tx_ring * per_frame.next_power_of_two()).min(most)
    }

    pub(super) fn queue(&self) -> Result<SendQueue> {
        let (card, ring) = (&self.card, self.blocks());
        let (backend, caps) = (&card.backend, &card.backend.caps());
        // A UAR for each queue, so that threads never share a doorbell.
        let uar = alloc_uar(backend)?;
        let doorbell = backend.doorbell(uar.number, UAR_SEND)?;
        // After an error the card completes every request, signalled or not.
        let cq = CompletionQueue::create(backend, ring, false)?;
        let blocks = Ring::new(card.domain(), ring)?;
        let record = DoorbellRecord::new(card.domain())?;
        let by_vport = caps.ethernet.wqe_inline_mode == INLINE_BY_VPORT;
        let ctx = SqContext {
            flush_in_error_en: true,
            min_wqe_inline_mode: if by_vport { self.inline_mode } else { 0 },
            ts_format: timestamp_format(self.common.config.timestamps, caps.general.sq_ts_format),
            cqn: cq.object.number,
            tis_lst_sz: 1,
            tis_num_0: self.tis.object.number,
            wq: WorkQueue {
                wq_type: WQ_CYCLIC,
                pd: card.pd.number,
                uar_page: uar.number,
                dbr_addr: 0,
                log_wq_stride: BLOCK.ilog2() as u8,
                log_wq_sz: ring.ilog2() as u8,
            },
        };
        let created = backend.create_sq(ctx, &QueueMemory::new(&blocks, &record));
        let dependencies = Dependencies::objects([&cq.object, &uar, &self.tis.object, &card.pd])
            .with_object(self.common.key.clone())
            .with_memory((blocks.memory(), record.memory()));
        let object = Object::adopt(backend, created, opcode::DESTROY_SQ, dependencies)?;
        change_state(
            backend,
            opcode::MODIFY_SQ,
            object.number,
            STATE_RESET,
            STATE_READY,
        )?;
        Ok(SendQueue {
            blocks,
            record,
            doorbell,
            cq,
            object,
        })
    }
}
