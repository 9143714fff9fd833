//! Which mkeys may enable relaxed ordering.

use mlx_pmd_model::{Model, Profile, RelaxedOrdering};

use crate::host::*;

const DEVICE_CONTROL: usize = 0x68;

fn create(host: &mut Host, read: bool, write: bool) -> u8 {
    let pd = host.run(command(ALLOC_PD, 0, 16));
    host.status(
        create_mkey(0x110, u32::from(write) << 18 | 0xc << 8, 1 << 31 | pd)
            .set(0x48, u32::from(read) << 6),
    )
}

fn host(offer: RelaxedOrdering) -> Host {
    Host::running_on(Model::builder(Profile::Cx7).relaxed_ordering(offer).build())
}

#[test]
fn each_bit_needs_its_own_capability() {
    for bits in 0..16 {
        let [read, write, read_pci_enabled, pci_control] = [1, 2, 4, 8].map(|bit| bits & bit != 0);
        let mut offer = RelaxedOrdering::default();
        (offer.read, offer.write) = (read, write);
        (offer.read_pci_enabled, offer.pci_control) = (read_pci_enabled, pci_control);
        let mut host = host(offer);
        let may_read = read || read_pci_enabled && pci_control;
        assert_eq!(create(&mut host, may_read, write), 0);
        let key = &host.model.keys()[0];
        assert_eq!((key.relaxed_read, key.relaxed_write), (may_read, write));
        assert_eq!(create(&mut host, true, false) == 0, may_read);
        assert_eq!(create(&mut host, false, true) == 0, write);
        let refused = u64::from(!may_read) + u64::from(!write);
        assert_eq!(host.model.counters().violations, refused);
    }
}

#[test]
fn the_pcie_bit_counts_as_it_is_now_and_a_reset_restores_it() {
    let mut offer = RelaxedOrdering::default();
    offer.read_pci_enabled = true;
    let mut host = host(offer);
    host.memory
        .config_write(&host.model, DEVICE_CONTROL, &[0x10]);
    assert_eq!(create(&mut host, true, false), 0);
    let mut host = host.restarted();
    assert_eq!(create(&mut host, true, false), BAD_PARAMETER);
    host.assert_violation("device control register");
}

#[test]
fn a_card_without_strict_ordering_takes_only_keys_with_relaxed_writes() {
    let builder = Model::builder(Profile::Cx7).capability("mkc_order_write_after_write_ro_only", 1);
    let mut host = Host::running_on(builder.build());
    assert_eq!(word(&host.capabilities(1), 0x74) >> 22 & 3, 1);
    assert_eq!(create(&mut host, false, true), 0);
    assert_eq!(create(&mut host, true, false), BAD_PARAMETER);
    host.assert_violation("every key needs relaxed_ordering_write");
}

#[test]
fn relaxed_reads_after_writes_need_their_capability() {
    for (offered, status) in [(0, BAD_PARAMETER), (1, 0)] {
        let builder =
            Model::builder(Profile::Cx7).capability("mkc_order_read_after_write", offered);
        let mut host = Host::running_on(builder.build());
        let pd = host.run(command(ALLOC_PD, 0, 16));
        let key = create_mkey(0x110, 0xc << 8, 1 << 31 | pd).set(0x48, 2 << 8);
        assert_eq!(host.status(key), status);
    }
}
