//! Keys, ICM and the command register of Tavor and Arbel.

use mlx_pmd_model::{Fault, Profile};

use crate::common::PAGE;
use crate::host::*;

const START: u64 = 0x7000_0123;
const LEN: u64 = 9 * 4096;

#[test]
fn a_peer_reaches_the_pages_that_the_table_names_now() {
    for mut host in Host::all() {
        let pages = host.pages();
        assert_eq!(host.enable(ALL_RIGHTS, START, LEN, 12, FIRST), 0);
        let info = host.model.keys().remove(0);
        assert_eq!(
            (info.key, info.table_offset, info.page_size),
            (host.key(), FIRST, 4096)
        );
        let data: Vec<u8> = (0..LEN).map(|at| (at % 251) as u8).collect();
        host.model.peer_write(host.key(), START, &data).unwrap();
        let stored: Vec<u8> = pages
            .iter()
            .flat_map(|&page| host.memory.read(page, PAGE))
            .collect();
        assert!(stored[0x123..][..data.len()] == data);

        host.store(FIRST, &[pages[1] | 1]);
        let mut byte = [0];
        host.model.peer_read(host.key(), START, &mut byte).unwrap();
        assert_eq!(byte[0], data[PAGE]);
        assert_eq!(host.command(HW2SW_MPT, 0, INDEX), 0);
        assert!(host.model.peer_read(host.key(), START, &mut byte).is_err());
        host.close();
    }
}

#[test]
fn a_refused_access_touches_nothing() {
    for mut host in Host::all() {
        let pages = host.pages();
        let (key, model) = (host.key(), host.model.clone());
        assert_eq!(
            host.enable(ALL_RIGHTS & !(1 << 12), START, LEN, 12, FIRST),
            0
        );
        let ones = vec![1; LEN as usize];
        assert!(model.peer_read(key, START, &mut [0]).is_err());
        assert!(model.peer_write(key, START + 1, &ones).is_err());
        assert!(model.peer_write(key, START - 1, &ones).is_err());
        assert!(model.peer_write(key ^ 1 << 31, START, &ones).is_err());
        for last in [pages[9], 0x1001] {
            host.store(FIRST + 9 * 8, &[last]);
            assert!(model.peer_write(key, START, &ones).is_err());
        }
        assert!(
            pages
                .iter()
                .all(|&page| host.memory.read(page, PAGE) == [0; PAGE])
        );
        assert_eq!(host.command(HW2SW_MPT, 0, INDEX), 0);
        host.close();
    }
}

#[test]
fn a_key_needs_all_of_its_entries() {
    for mut host in Host::all() {
        let page = host.pages()[9];
        for (last, cause) in [
            (page, "is not present"),
            (page | 0x801, "not aligned"),
            (0x1001, "leads nowhere"),
        ] {
            host.store(FIRST + 9 * 8, &[last]);
            assert_ne!(host.enable(ALL_RIGHTS, START, LEN, 12, FIRST), 0);
            host.assert_violation(cause);
        }
        assert_ne!(host.enable(ALL_RIGHTS, START, LEN, 12, 0), 0);
        host.assert_violation("reserved for firmware");
        assert_ne!(host.enable(ALL_RIGHTS, START, 1 << 40, 12, FIRST), 0);
        host.assert_violation("leave the MTT");
        assert_eq!(host.model.keys(), []);
    }
}

#[test]
fn a_huge_page_holds_only_the_bytes_of_its_key() {
    for mut host in Host::all() {
        let (own, neighbour) = (host.memory.alloc(PAGE), host.memory.alloc(PAGE));
        host.store(FIRST, &[own >> 31 << 31 | 1]);
        assert_eq!(host.enable(ALL_RIGHTS, own % (1 << 31), 4096, 31, FIRST), 0);
        host.memory.unmap(neighbour);
        assert_eq!(host.model.violations(), []);
        host.memory.unmap(own);
        host.assert_violation("held by key");
    }
}

#[test]
fn icm_stays_mapped_while_it_is_needed() {
    let mut host = Host::open(Profile::Arbel, false);
    host.pages();
    assert_eq!(host.enable(ALL_RIGHTS, START, LEN, 12, FIRST), 0);
    assert_ne!(host.command(UNMAP_ICM, MTT + 0x2000, 1), 0);
    host.assert_violation("needed by key");
    assert_ne!(host.command(UNMAP_ICM, MTT, 1), 0);
    host.assert_violation("firmware's MTT entries");
    assert_eq!(host.command(HW2SW_MPT, 0, INDEX), 0);
    assert_eq!(host.command(UNMAP_ICM, MTT + 0x2000, 1), 0);
    assert_eq!(host.model.counters().icm_bytes, (2 << 20) - 4096);
    assert_ne!(host.enable(ALL_RIGHTS, START, LEN, 12, FIRST), 0);
    host.assert_violation("is not mapped");

    let fresh = host.memory.alloc(2 * PAGE);
    for (icm, page, cause) in [
        (MTT + 0x2000, fresh + 0x1001, "not aligned to its size"),
        (MTT + 0x2000, host.icm.unwrap(), "twice"),
        (MTT, fresh, "already mapped"),
        (2 * MTT, fresh, "within"),
    ] {
        assert_ne!(host.map(MAP_ICM, icm, page), 0);
        host.assert_violation(cause);
    }
    host.memory.unmap(host.icm.unwrap());
    host.assert_violation("held by ICM");
}

#[test]
fn the_command_register_is_strict() {
    let host = Host::open(Profile::Tavor, true);
    host.write(HCR, &[0; 8]);
    host.assert_violation("32-bit");
    host.write(HCR + 0x18, &(GO | NOP).to_be_bytes());
    host.assert_violation("other six words");
    host.post(NOP | 1 << 21, 0, 0);
    host.assert_violation("toggle");
    assert_ne!(host.command(WRITE_MTT, host.mailbox, 511), 0);
    host.assert_violation("do not fit a mailbox");
    assert_ne!(host.command(WRITE_MTT, host.mailbox + 8, 2), 0);
    host.assert_violation("not aligned");
    host.model.fault(Fault::HangCommand {
        opcode: None,
        skip: 0,
    });
    host.post(NOP, 0, 0);
    host.write(HCR, &[0; 4]);
    host.assert_violation("while its go bit was set");
}

#[test]
fn faults_fail_or_hang_commands_and_a_reset_ends_them() {
    for host in Host::all() {
        let (model, opcode, skip) = (&host.model, None, 0);
        model.fault(Fault::FailCommand {
            opcode,
            skip,
            status: 8,
            syndrome: 0,
        });
        assert_eq!(host.command(NOP, 0, 0), 8);
        model.fault(Fault::HangCommand { opcode, skip });
        host.post(NOP, 0, 0);
        assert_eq!(host.register(HCR + 0x18), GO | NOP);
        model.fault(Fault::CompleteHung);
        model.settle();
        assert_eq!(host.register(HCR + 0x18), NOP);

        assert_eq!(host.command(0x04, 0, 0), 0);
        let address = host.memory.read(host.mailbox + 0x30, 8);
        let buffer = u64::from_be_bytes(address.try_into().unwrap()) % (1 << 20);
        assert_eq!(host.register(buffer), 0);
        model.fault(Fault::DeadFirmware);
        host.post(NOP, 0, 0);
        assert_eq!(host.register(HCR + 0x18), GO | NOP);
        assert_ne!(host.register(buffer), 0);

        host.write(0xf_0010, &1u32.to_be_bytes());
        assert_eq!((host.register(buffer), host.register(HCR + 0x18)), (0, 0));
        model.assert_clean();
        assert_ne!(host.command(0x04, 0, 0), 0);
        host.assert_violation("bus mastering is off");
    }
}
