//! Finds the host addresses of a function's rings, for [`Model::queues`](crate::Model::queues).

use super::ring::{DoorbellRecord, Ring};
use super::rq::Strides;
use super::state::Mlx5;
use super::uar::SEND_DOORBELLS;
use super::work_queue::WorkQueue;
use crate::iommu::dma::Dma;
use crate::queue_info::{QueueInfo, RingInfo, StrideInfo};

/// Describes a ring, or returns `None` if it is not contiguous in host memory.
fn locate(dma: Dma, ring: &Ring, doorbell_record: DoorbellRecord) -> Option<RingInfo> {
    let (start, stride) = (dma.host(ring.entry(0))?, ring.stride());
    let in_line = |index| {
        let expected = start.as_ptr().wrapping_add(index as usize * stride);
        dma.host(ring.entry(index))
            .is_some_and(|entry| entry.as_ptr() == expected)
    };
    (0..ring.entries()).all(in_line).then_some(RingInfo {
        start,
        entries: ring.entries(),
        stride,
        doorbell_record: dma.host(doorbell_record.0)?,
    })
}

pub fn locate_queues(dev: &Mlx5, dma: Dma) -> Vec<QueueInfo> {
    let describe = |number, queue: &WorkQueue, strides: Option<Strides>, doorbell| {
        let cq = dev.objects.cqs.get(queue.cqn)?;
        Some(QueueInfo {
            number,
            wq: locate(dma, &queue.ring, queue.doorbell_record)?,
            cq: locate(dma, &cq.ring, cq.doorbell_record)?,
            basic_compression: cq.max_session_len > 1 && !cq.enhanced,
            strides: strides.map(|strides| StrideInfo {
                count: strides.count,
                size: 1 << strides.log_size,
                index_in_mini_cqe: cq.mini_format.has_stride_index(),
            }),
            doorbell,
        })
    };
    let (rqs, sqs) = (&dev.objects.rqs, &dev.objects.sqs);
    let receive = rqs.numbers().filter_map(|rqn| {
        let rq = rqs.get(rqn)?;
        describe(rqn, &rq.queue, rq.strides, None)
    });
    let send = sqs.numbers().filter_map(|sqn| {
        let sq = sqs.get(sqn)?;
        let page = u64::from(sq.uar) << dev.caps.log_uar_spacing();
        describe(sqn, &sq.queue, None, Some(page + SEND_DOORBELLS.start))
    });
    receive.chain(send).collect()
}
