//! Changing an mkey by UMR from an Ethernet SQ.

use mlx_pmd_model::Profile::{self, Cx4, Cx5, Cx6dx, Cx7};

use crate::host::*;
use crate::queues::*;

const REG_UMR: u32 = 1 << 19;
const UMR_EN: u32 = 1 << 15;
const INLINE_AT_OFFSET: u32 = 0x90 << 24;
const FREE: u64 = 1 << 29;

/// Creates a free mkey for 16 pages at address 0.
fn free_key(nic: &mut Nic, flags: u32) -> u32 {
    let input = create_mkey(0x110, 1 << 30 | 0xd << 8 | flags, nic.pd)
        .set64(0x28, 16 * 4096)
        .set(0x44, 8)
        .set(0x48, 12);
    nic.host.run(input) << 8
}

fn ready(profile: Profile) -> (Nic, u32) {
    let mut nic = Nic::new(profile);
    assert_eq!(nic.open_sq(REG_UMR), 0);
    let key = free_key(&mut nic, UMR_EN);
    (nic, key)
}

/// Builds a UMR WQE of three WQEBBs. It enables the mkey and points its page 8 at the buffer, for
/// reading.
fn umr(nic: &Nic, key: u32) -> Words {
    nic.nop(0, 12)
        .bytes(3, &[0x25])
        .set(0x0c, key)
        .set(0x10, INLINE_AT_OFFSET)
        .set(0x14, 4 << 16 | 4)
        .set64(0x18, FREE)
        .set64(0x80, nic.buffer | 1)
}

fn send_from(nic: &Nic, index: u32, key: u32, page: u64) -> Words {
    nic.send(index, 0).set(0x24, key).set64(0x28, page * 4096)
}

#[test]
fn a_peer_needs_the_remote_right_and_every_page() {
    const REMOTE_READ: u32 = 1 << 12;
    let (mut nic, local) = ready(Cx5);
    let remote = free_key(&mut nic, UMR_EN | REMOTE_READ);
    let model = nic.host.model.clone();
    let listed = |key| model.keys().into_iter().find(|info| info.key == key);
    assert!(listed(remote).is_some_and(|info| info.free));
    nic.submit(&umr(&nic, local));
    nic.submit(&umr(&nic, remote).bytes(1, &[0, 3]));
    assert!(
        listed(remote).is_some_and(|info| !info.free && info.remote_read && !info.remote_write)
    );

    let mut data = [0xaa; 4097];
    assert!(model.peer_read(local, 8 * 4096, &mut data[..64]).is_err());
    assert!(model.peer_write(remote, 8 * 4096, &data[..64]).is_err());
    assert!(model.peer_read(remote, 8 * 4096, &mut data).is_err());
    assert_eq!(data, [0xaa; 4097]);
    model.peer_read(remote, 8 * 4096, &mut data[..64]).unwrap();
    assert_eq!(data[..64], frame(64));
    nic.host.assert_no_violation();
}

#[test]
fn a_key_leads_only_where_a_umr_has_pointed_it() {
    let (nic, key) = ready(Cx5);
    nic.submit(&umr(&nic, key));
    nic.submit(&send_from(&nic, 3, key, 8));
    assert_eq!(nic.host.model.take_sent(), [frame(64)]);
    nic.host.assert_no_violation();
    nic.submit(&send_from(&nic, 4, key, 9));
    nic.host.assert_violation("a page without the right");

    let (nic, key) = ready(Cx5);
    nic.submit(&send_from(&nic, 0, key, 8));
    nic.host.assert_violation("is not valid");
}

#[test]
fn each_malformed_umr_fails_and_is_named() {
    for (offset, value, cause) in [
        (0x14, 3 << 16 | 4, "not padded to 64"),
        (0x14, 4 << 16 | 2, "not aligned to 64"),
        (0x14, 4 << 16 | 8, "has room for 128"),
        (0x14, 8 << 16, "announces 128 bytes"),
        (0x10, INLINE_AT_OFFSET | 1 << 30, "is free"),
        (0x10, 0x10 << 24, "with a pointer"),
        (0x1c, 1 << 2, "of its mask"),
        (0x1c, 1 << 7, "there is no PD 0x0"),
        (0x30, 1, "reserved bits"),
        (0x84, 0x801, "not aligned to the page size"),
        (0x0c, 0x7700, "there is no key"),
    ] {
        let (nic, key) = ready(Cx5);
        nic.submit(&umr(&nic, key).set(offset, value));
        assert_eq!(nic.completion(0), (CQE_REQ_ERR, 2, 0), "{cause}");
        nic.host.assert_violation(cause);
    }
}

#[test]
fn card_queue_and_key_must_all_allow_umr() {
    let mut nic = Nic::new(Cx4);
    assert_eq!(nic.open_sq(REG_UMR), BAD_PARAMETER);
    nic.host.assert_violation("take no UMR");

    let mut nic = Nic::new(Cx5);
    let key = free_key(&mut nic, UMR_EN);
    nic.submit(&umr(&nic, key));
    nic.host.assert_violation("without reg_umr");

    let (mut nic, _) = ready(Cx5);
    let key = free_key(&mut nic, 0);
    nic.submit(&umr(&nic, key));
    nic.host.assert_violation("without umr_en");
}

#[test]
fn a_wqe_that_does_not_wait_for_a_umr_needs_a_fence() {
    for fence in [0, 1 << 5] {
        let (nic, key) = ready(Cx5);
        nic.write_wqe(&umr(&nic, key));
        nic.submit(&send_from(&nic, 3, key, 8).set(8, fence | 2 << 2));
        if fence == 0 {
            nic.host
                .assert_violation("neither a fence nor a completion");
        } else {
            assert_eq!(nic.host.model.take_sent(), [frame(64)]);
        }
    }
}

#[test]
fn only_connectx7_changes_relaxed_ordering_by_umr() {
    for bit in [25, 47] {
        for (profile, opcode) in [(Cx6dx, CQE_REQ_ERR), (Cx7, CQE_REQ)] {
            let (nic, key) = ready(profile);
            nic.submit(&umr(&nic, key).set64(0x18, FREE | 1 << bit));
            assert_eq!(nic.completion(0).0, opcode);
        }
    }
}

#[test]
fn a_page_may_be_unmapped_under_a_key_of_a_send_queue_but_not_used_afterwards() {
    let (nic, key) = ready(Cx5);
    nic.submit(&umr(&nic, key));
    nic.host.memory.unmap(nic.buffer);
    nic.host.assert_no_violation();
    nic.submit(&send_from(&nic, 3, key, 8));
    nic.host.assert_violation("is not mapped");
}
