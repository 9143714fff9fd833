//! What Linux's `mlx5_ib` sets up before it registers memory: shared receive queues and RoCE
//! addresses. They are checked and held, but no RDMA packet ever arrives for them.

use std::ops::Range;

use super::Mlx5;
use super::command::{Call, Outcome, ensure};
use super::layout::{
    create_rmp_in, create_xrc_srq_in, general, query_hca_vport_pkey_in, query_hca_vport_pkey_out,
    rdma, set_roce_address_in, wq,
};
use super::objects::Kind;
use super::ring::{Record, Ring};
use super::work_queue::State;

const LINKED_LIST: u32 = 0;
/// A link to the next request, and one buffer.
const LOG_SMALLEST_REQUEST: u32 = 5;
/// Where a context counts strides from 16 bytes.
pub const LOG_SEGMENT: u32 = 4;
const ROCE_V1: u32 = 0;
const ROCE_V2: u32 = 2;
const IPV6: u32 = 1;
const DEFAULT_PARTITION: u32 = 0xffff;

/// The memory of a receive queue that nothing is delivered to.
pub struct IdleQueue {
    ring: Ring,
    record: Record,
}

impl IdleQueue {
    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        self.ring.overlaps(range) || self.record.overlaps(range)
    }
}

impl Mlx5 {
    fn read_shared_queue(
        &self,
        call: &Call,
        [log_size, log_stride, log_page]: [u32; 3],
        record: u64,
    ) -> Outcome<IdleQueue> {
        ensure!(
            log_size <= self.caps.general(general::log_max_srq_sz),
            BadParameter,
            "2^{log_size} entries are too many"
        );
        ensure!(
            log_stride >= LOG_SMALLEST_REQUEST
                && 1 << log_stride <= self.caps.general(general::max_wqe_sz_rq),
            BadParameter,
            "a shared queue cannot have requests of 2^{log_stride} bytes"
        );
        ensure!(log_page < 32, BadParameter, "log_page_size is {log_page}");
        Ok(IdleQueue {
            ring: Ring::new(call, log_size, log_stride, log_page)?,
            record: Record::new(call, record)?,
        })
    }

    pub(super) fn alloc_xrcd(&mut self, call: &mut Call) -> Outcome {
        ensure!(
            self.caps.has(general::xrc),
            BadOpcode,
            "this card has no XRC"
        );
        self.create(call, Kind::Xrcd, &[]).map(drop)
    }

    pub(super) fn create_rmp(&mut self, call: &mut Call) -> Outcome {
        let ring = &call.input[create_rmp_in::ring..];
        ensure!(
            create_rmp_in::state.get(call.input) == State::Ready as u32,
            BadParameter,
            "an RMP is created in the ready state"
        );
        ensure!(
            wq::wq_type.get(ring) == LINKED_LIST,
            BadParameter,
            "an RMP is a linked list"
        );
        let shape =
            [wq::log_wq_sz, wq::log_wq_stride, wq::log_wq_pg_sz].map(|field| field.get(ring));
        let queue = self.read_shared_queue(call, shape, wq::dbr_addr.get64(ring))?;
        let rmpn = self.create(call, Kind::Rmp, &[(Kind::Pd, wq::pd.get(ring))])?;
        self.live.shared_queues.insert((Kind::Rmp, rmpn), queue);
        Ok(())
    }

    pub(super) fn create_xrc_srq(&mut self, call: &mut Call) -> Outcome {
        use create_xrc_srq_in as srq;
        let input = call.input;
        let shape = [
            srq::log_xrc_srq_size.get(input),
            srq::log_rq_stride.get(input) + LOG_SEGMENT,
            srq::log_page_size.get(input),
        ];
        let queue = self.read_shared_queue(call, shape, srq::db_record_addr.get64(input))?;
        let uses = [
            (Kind::Pd, srq::pd.get(input)),
            (Kind::Cq, srq::cqn.get(input)),
            (Kind::Xrcd, srq::xrcd.get(input)),
        ];
        let srqn = self.create(call, Kind::XrcSrq, &uses)?;
        self.live.shared_queues.insert((Kind::XrcSrq, srqn), queue);
        Ok(())
    }

    /// An address of zeroes clears its entry.
    pub(super) fn set_roce_address(&mut self, call: &mut Call) -> Outcome {
        use set_roce_address_in as address;
        ensure!(
            self.caps.has(general::roce),
            BadOpcode,
            "this card has no RoCE"
        );
        let index = address::roce_address_index.get(call.input);
        let size = super::connectx4::RDMA
            .iter()
            .find_map(|&(field, value)| (field == rdma::roce_address_table_size).then_some(value));
        ensure!(
            Some(index) < size,
            BadIndex,
            "the table has no entry {index}"
        );
        let (version, network) = (
            address::roce_version.get(call.input),
            address::roce_l3_type.get(call.input),
        );
        ensure!(
            matches!(version, ROCE_V1 | ROCE_V2) && network <= IPV6,
            BadParameter,
            "there is no RoCE version {version} over network type {network}"
        );
        let gid = address::source_l3_address.bytes(call.input);
        match gid.iter().any(|&byte| byte != 0) {
            true => self.live.roce_addresses.insert(index),
            false => self.live.roce_addresses.remove(&index),
        };
        Ok(())
    }

    /// RoCE has only the default partition.
    pub(super) fn query_partition_key(&mut self, call: &mut Call) -> Outcome {
        let index = query_hca_vport_pkey_in::pkey_index.get(call.input);
        ensure!(index == 0, BadIndex, "there is no partition key {index}");
        query_hca_vport_pkey_out::pkey.set(call.output, DEFAULT_PARTITION);
        Ok(())
    }

    pub(super) fn access_node_description(
        &mut self,
        written: Option<&[u8]>,
        reply: &mut [u8],
    ) -> Outcome {
        if let Some(text) = written {
            self.live.node_description = Some(text.to_vec());
        }
        let own = format!("Model of {}", self.options.profile);
        let text = self
            .live
            .node_description
            .as_deref()
            .unwrap_or(own.as_bytes());
        reply.fill(0);
        reply[..text.len()].copy_from_slice(text);
        Ok(())
    }

    /// These count RoCE's congestion notices, so all are zero.
    pub(super) fn query_cong_statistics(&mut self, _: &mut Call) -> Outcome {
        ensure!(
            self.caps.has(general::cc_query_allowed),
            BadOpcode,
            "this function may not query congestion control"
        );
        Ok(())
    }
}
