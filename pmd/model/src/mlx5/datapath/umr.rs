//! Executes user-mode memory registration (UMR) WQEs, which change an mkey.
//!
//! An Ethernet SQ takes only inline translation lists, and may leave holes in an mkey, because
//! Linux fills the mkeys of its receive rings as it goes. An mkey that a QP leaves enabled must
//! have all of its translations. [`mkey::umr`](crate::mlx5::mkey::umr) makes the change itself.

use std::borrow::Cow;

use super::wqe::WqeError;
use crate::device::Host;
use crate::iommu::dma::Dma;
use crate::layout::Field;
use crate::mlx5::caps::Caps;
use crate::mlx5::layout::{data_segment, general, mkc};
use crate::mlx5::mkey::table::MkeyTable;
use crate::mlx5::mkey::umr::{Umr, require};
use crate::mlx5::registry::{ObjectType, Registry};
use crate::mlx5::sq::Sq;

const POINTER_ALIGNMENT: u64 = 2048;

/// Executes the UMR WQE of `len` bytes that an SQ has fetched.
pub fn execute_umr(
    host: &mut Host,
    sq: &mut Sq,
    len: usize,
    caps: &Caps,
    registry: &mut Registry,
    mkeys: &mut MkeyTable,
) -> Result<(), WqeError> {
    require!(sq.reg_umr, "the queue was created without reg_umr");
    let (umr, rest) = Umr::parse(&sq.wqe[..len])?;
    let list = match umr.is_inline() {
        true => Cow::Borrowed(rest),
        false => Cow::Owned(fetch_list(host.dma, sq, umr, rest, caps, mkeys)?),
    };
    require!(
        list.len() == umr.list_len(),
        "it announces {} bytes of translations, and has {}",
        umr.list_len(),
        list.len()
    );
    let must_be_complete = (sq.kind == ObjectType::Qp).then_some(host.dma);
    let before = mkeys.by_index(umr.key() >> 8);
    let was_free = before.is_some_and(|mkey| mkc::free.is_set(&mkey.context));
    let mkey = mkeys.apply_umr(umr, &list, must_be_complete, caps, registry)?;
    mkey.recycled = must_be_complete.is_none();
    let counters = &mut host.report.counters;
    counters.umr_requests += 1;
    let bit = |field: Field| u64::from(field.get(&mkey.context));
    match (sq.kind, was_free, mkc::free.is_set(&mkey.context)) {
        (ObjectType::Qp, true, false) => {
            counters.umr_enabled_keys += 1;
            counters.umr_enabled_relaxed_read += bit(mkc::relaxed_ordering_read);
            counters.umr_enabled_relaxed_write += bit(mkc::relaxed_ordering_write);
        }
        (ObjectType::Qp, false, true) => counters.umr_revoked_keys += 1,
        _ => {}
    }
    sq.unfenced.add(umr.key());
    Ok(())
}

/// Reads the translation list that a UMR WQE points to.
fn fetch_list(
    dma: Dma,
    sq: &Sq,
    umr: Umr,
    pointer: &[u8],
    caps: &Caps,
    mkeys: &MkeyTable,
) -> Result<Vec<u8>, WqeError> {
    require!(
        sq.kind == ObjectType::Qp,
        "no driver is known to post a UMR with a pointer to a send queue"
    );
    require!(
        pointer.len() == data_segment::SIZE && !data_segment::inline.is_set(pointer),
        "it is not inline, so it must end with one pointer"
    );
    let (key, address) = (
        data_segment::lkey.get(pointer),
        data_segment::addr.get64(pointer),
    );
    let count = data_segment::byte_count.get(pointer) as usize;
    require!(
        address.is_multiple_of(POINTER_ALIGNMENT),
        "its list at {address:#x} is not aligned to {POINTER_ALIGNMENT}"
    );
    require!(count != 0, "a byte count of zero means 2 GiB");
    require!(
        count == umr.list_len(),
        "it announces {} bytes of translations, and points to {count}",
        umr.list_len()
    );
    require!(
        !sq.unfenced.contains(key),
        "it uses key {key:#x} after a UMR, with neither a fence nor a completion between them"
    );
    let mut key_scope = sq.queue.key_scope;
    key_scope.reserved_lkey &= caps.has(general::umr_ptr_rlky);
    let mut list = vec![0; count];
    mkeys.read(dma, key_scope, key, address, &mut list)?;
    Ok(list)
}
