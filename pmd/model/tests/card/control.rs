//! Mistakes in bring-up, in the command queue and with firmware pages.

use mlx_pmd_model::Fault;
use mlx_pmd_model::Profile::{Cx4, Cx5};

use crate::host::*;

#[test]
fn nothing_runs_without_bus_mastering() {
    let mut host = Host::connected(Cx4);
    host.memory.config_write(&host.model, 4, &[0b010, 0]);
    host.post(&command(ENABLE_HCA, 0, 16), 16);
    assert_eq!(host.ring(), None);
    host.assert_violation("bus mastering off");
}

#[test]
fn both_initializing_waits_are_needed() {
    let host = Host::powered_on(Cx4);
    host.set_command_queue();
    host.assert_violation("0x10 was written while firmware was initializing");

    let mut host = Host::powered_on(Cx4);
    host.model.settle();
    host.set_command_queue();
    host.post(&command(ENABLE_HCA, 0, 16), 16);
    assert_eq!(host.ring(), None);
    host.assert_violation("0x18 was written while firmware was initializing");
}

#[test]
fn the_high_address_word_comes_first() {
    let host = Host::powered_on(Cx4);
    host.model.settle();
    host.register(ADDRESS_LOW, host.slot as u32);
    host.assert_violation("before the high one");
}

#[test]
fn a_malformed_command_is_not_delivered() {
    for (in_entry, offset, byte, delivery, cause) in [
        (true, 0x00, 6, 0x10, "type is 6"),
        (true, 0x01, 1, 9, "reserved bits"),
        (true, 0x37, 0x40, 4, "not aligned"),
        (true, 0x3b, 4, 8, "output length"),
        (true, 0x3d, 1, 1, "signature"),
        (false, 0x200, 1, 9, "reserved bits"),
        (false, 0x23b, 1, 3, "numbered 1"),
        (false, 0x23d, 1, 2, "token"),
    ] {
        let mut host = Host::booted(Cx5);
        let mailbox = host.post(&command(QUERY_ISSI, 0, 16), 0x70);
        let base = if in_entry { host.slot } else { mailbox };
        host.memory.write(base + offset, &[byte]);
        assert_eq!(host.ring(), Some(delivery), "{cause}");
        host.assert_violation(cause);
    }
}

#[test]
fn reserved_bits_of_a_command_must_be_zero() {
    let mut host = Host::running(Cx5, 0);
    host.assert_refused(
        command(ALLOC_PD, 0, 16).set(12, 1),
        BAD_PARAMETER,
        "reserved",
    );
}

#[test]
fn unknown_commands_fail_and_are_listed() {
    let mut host = Host::running(Cx5, 0);
    assert_eq!(host.status(command(0x7fff, 0, 16)), 2);
    assert_eq!(host.status(command(NOP, 1, 16)), BAD_PARAMETER);
    assert_eq!(
        host.model.unknown_commands(),
        ["opcode 0x7fff", "NOP: op_mod 0x1"]
    );
}

#[test]
fn a_command_that_timed_out_keeps_its_memory() {
    let hang = || {
        let mut host = Host::booted(Cx5);
        host.model.fault(Fault::HangCommand {
            opcode: None,
            skip: 0,
        });
        let mailbox = host.post(&command(QUERY_ISSI, 0, 16), 0x70);
        assert_eq!(host.ring(), None);
        (host, mailbox)
    };
    let (host, _) = hang();
    host.ring();
    host.assert_violation("rung while firmware owned it");

    let (host, mailbox) = hang();
    host.memory.unmap(mailbox);
    host.assert_violation("held by firmware");

    let (host, mailbox) = hang();
    host.memory.write(mailbox, &[1]);
    host.model.fault(Fault::CompleteHung);
    host.model.settle();
    host.assert_violation("was reused");
}

#[test]
fn capabilities_are_set_from_the_current_page() {
    for from_maximum in [false, true] {
        let mut host = Host::booted(Cx4);
        let page = if from_maximum {
            host.capabilities(0)
        } else {
            Vec::new()
        };
        host.assert_refused(
            set_capabilities(&page),
            BAD_PARAMETER,
            "start from the current page",
        );
    }
}

#[test]
fn firmware_does_not_start_without_its_pages() {
    let mut host = Host::booted(Cx4);
    host.assert_refused(command(INIT_HCA, 0, 16), 4, "lacks its init pages");
}

fn with_page_request(pages: i32) -> Host {
    request_pages(Host::running(Cx5, 0), pages)
}

/// Subscribes to page requests, and makes firmware post one.
pub fn request_pages(mut host: Host, pages: i32) -> Host {
    let uar = host.run(command(ALLOC_UAR, 0, 16));
    host.event_queue(uar, 1 << 0xb);
    host.model.fault(Fault::RequestPages(pages));
    host.model.settle();
    host
}

#[test]
fn commands_stall_until_a_page_request_is_answered() {
    let mut host = with_page_request(3);
    host.post(&command(NOP, 0, 16), 16);
    assert_eq!(host.ring(), None);

    let mut host = with_page_request(3);
    host.give_pages(3);
    host.run(command(NOP, 0, 16));
    host.assert_no_violation();
}

#[test]
fn a_page_count_has_a_sign() {
    let mut host = with_page_request(-3);
    let count = word(&host.call(command(QUERY_PAGES, 3, 16), 16), 12);
    assert_eq!(count as i32, -3);
    let (give, _) = host.pages(3);
    host.assert_refused(give, BAD_PARAMETER, "firmware wants 0");
    assert_eq!(
        host.status(command(MANAGE_PAGES, 2, 16).set(12, count)),
        BAD_PARAMETER
    );
}

#[test]
fn firmware_pages_stay_mapped() {
    let mut host = Host::booted(Cx5);
    let pages = host.give_pages(2);
    host.memory.unmap(pages);
    host.assert_violation("held by firmware");
}

/// Returns the CREATE_MKEY for an mkey that translates one page, and the address of that page.
fn translated_key(host: &mut Host, log_page: u32) -> (Words, u64) {
    let (pd, page) = (host.run(command(ALLOC_PD, 0, 16)), host.memory.alloc(4096));
    let input = create_mkey(0x120, 0xd << 8, pd)
        .set64(0x28, 4096)
        .set(0x44, 1)
        .set(0x48, log_page)
        .set(0x60, 1)
        .set64(0x110, page);
    (input, page)
}

#[test]
fn the_pages_of_a_live_key_stay_mapped() {
    let mut host = Host::running(Cx5, 0);
    let (input, page) = translated_key(&mut host, 12);
    host.run(input);
    host.memory.unmap(page);
    host.assert_violation("was unmapped while held by");
}

#[test]
fn the_page_size_of_a_key_is_absolute() {
    let mut host = Host::running(Cx5, 0);
    let (input, _) = translated_key(&mut host, 0);
    host.assert_refused(input, BAD_PARAMETER, "CREATE_MKEY");
}

#[test]
fn an_event_queue_overruns_unless_consumption_is_reported() {
    let mut host = Host::running(Cx5, 0);
    let uar = host.run(command(ALLOC_UAR, 0, 16));
    let eqn = host.event_queue(uar, 1 << 0xa);
    for consumed in 1..=8 {
        host.run(command(NOP, 0, 16));
        host.register(u64::from(uar) * 4096 + 0x48, eqn << 24 | consumed);
    }
    host.assert_no_violation();
    for _ in 0..5 {
        host.run(command(NOP, 0, 16));
    }
    host.assert_violation("overran");
}

#[test]
#[should_panic(expected = "left over: 6 firmware pages")]
fn a_missing_teardown_is_not_clean() {
    Host::booted(Cx4).model.assert_clean();
}
