//! Tests which frames each forwarding mode and port topology sends for those that it receives.

use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use mlx_pmd::MacAddress;
use serde_json::Value;

use crate::support::*;

fn mac(port: &Value) -> [u8; 6] {
    let address: MacAddress = port["mac"].as_str().unwrap().parse().unwrap();
    address.0
}

// That many frames also wrap the 16-bit receive counters three times.
#[test]
fn every_card_forwards_200_000_mixed_frames_byte_for_byte() {
    let scratch = scratch_with_input(200_000);
    for card in CARDS {
        let run = scratch.json(&format!(
            "{PCAP_IN_OUT},card={card} -- --forward-mode=macswap"
        ));
        scratch.assert_capture("out", mixed_frames(200_000).map(swapped));
        let port = &run["ports"][0];
        assert_eq!(run["stopped_by"], "input");
        assert_eq!(port["model"]["card"], card.split(',').next().unwrap());
        assert_eq!(port["virtual_function"], card.contains("vf=1"));
        assert_eq!(port["rx_packets"], 200_000, "{card}");
        assert_eq!(port["tx_packets"], 200_000, "{card}");
        assert_eq!(count(&port["rx_dropped"]) + count(&port["tx_dropped"]), 0);
    }
}

#[test]
fn nothing_is_lost_with_any_ring_burst_or_driver_option() {
    let scratch = scratch_with_input(5000);
    for (card, largest) in [("cx3", 8192), ("cx4", 32768), ("cx6dx", 32768)] {
        for options in [
            " -- --burst=1",
            " -- --burst=512 --rxd=4096 --txd=64",
            " -- --burst=37 --rxd=64 --txd=4096",
            ",rxq_cqe_comp_en=0",
            ",txq_mpw_en=0,rx_vec_en=0,tx_vec_en=0",
            " -- --rxd=16 --txd=16",
            &format!(" -- --txd={largest} --total-num-mbufs=2500"),
        ] {
            scratch.json(&format!("{PCAP_IN_OUT},card={card}{options}"));
            scratch.assert_capture("out", mixed_frames(5000).map(padded));
        }
    }
}

#[test]
fn the_two_ports_of_a_connectx_3_forward_to_each_other() {
    let scratch = Scratch::new();
    scratch.write("in0", mixed_frames(3000));
    scratch.write("in1", mixed_frames(500));
    scratch.json(
        "--vdev model1,port_of=model0,rx_pcap=in1,tx_pcap=out1 \
         --vdev model0,card=cx3,rx_pcap=in0,tx_pcap=out0",
    );
    scratch.assert_capture("out1", mixed_frames(3000).map(padded));
    scratch.assert_capture("out0", mixed_frames(500).map(padded));
}

#[test]
fn the_captures_of_a_card_with_two_ports_wait_for_start() {
    let scratch = scratch_with_input(40);
    for devices in [
        "--vdev model0,card=cx3,rx_pcap=in --vdev model1,port_of=model0,tx_pcap=out",
        "--vdev model0,card=cx3,tx_pcap=out --vdev model1,port_of=model0,rx_pcap=in",
        "--vdev model0,rx_pcap=in --vdev model1,tx_pcap=out \
         --vdev model2,port_of=model0 --vdev model3,peer=model2",
    ] {
        // Frames that had come early would go with the rings.
        let commands = "show port stats all\nport stop all\nport start all\nstart\nwait\nquit";
        scratch.script(&format!("{devices} --"), commands);
        scratch.assert_capture("out", mixed_frames(40).map(padded));
    }
}

#[test]
fn two_ports_forward_to_each_other() {
    let scratch = Scratch::new();
    scratch.write("in0", mixed_frames(9000));
    scratch.write("in1", mixed_frames(5000).skip(2000));
    for threads in [1, 2] {
        scratch.json(&format!(
            "--vdev model0,card=cx4,rx_pcap=in0,tx_pcap=out0 \
             --vdev model1,card=cx7,rx_pcap=in1,tx_pcap=out1 -- --nb-cores={threads}"
        ));
        scratch.assert_capture("out1", mixed_frames(9000).map(padded));
        scratch.assert_capture("out0", mixed_frames(5000).skip(2000).map(padded));
    }
}

#[test]
fn the_topology_and_the_mask_choose_the_sending_port() {
    let scratch = Scratch::new();
    let mut devices = String::new();
    for port in 0..3 {
        scratch.write(&format!("in{port}"), [frame(port, 100)]);
        devices += &format!("--vdev model{port},rx_pcap=in{port},tx_pcap=out{port} ");
    }
    scratch.json(&format!("{devices} -- --portmask=0x5"));
    scratch.assert_capture("out0", [frame(2, 100)]);
    scratch.assert_capture("out2", [frame(0, 100)]);
    assert!(!scratch.path("out1").exists());

    for (topology, sources) in [
        ("paired", [1, 0, 2]),
        ("chained", [2, 0, 1]),
        ("loop", [0, 1, 2]),
    ] {
        scratch.json(&format!("{devices} -- --port-topology={topology}"));
        for (port, source) in sources.into_iter().enumerate() {
            scratch.assert_capture(&format!("out{port}"), [frame(source, 100)]);
        }
    }
}

#[test]
fn several_queues_and_cores_share_the_frames_and_lose_none() {
    let scratch = scratch_with_input(20_000);
    let mut expected: Vec<Frame> = mixed_frames(20_000).map(padded).collect();
    expected.sort();
    for (rxq, txq, streams) in [(4, 4, 4), (5, 2, 2), (1, 3, 1)] {
        let run = scratch.json(&format!(
            "{PCAP_IN_OUT} -- --rxq={rxq} --txq={txq} --nb-cores=3"
        ));
        let mut found: Vec<Frame> = scratch.read("out").collect();
        found.sort();
        assert!(found == expected, "{rxq} and {txq} queues");
        let used = run["streams"].as_array().unwrap().iter();
        let busy = used.filter(|stream| count(&stream["tx_packets"]) > 2000);
        assert_eq!(busy.count(), streams);
    }
}

#[test]
fn rss_looks_at_ports_only_when_asked() {
    let scratch = Scratch::new();
    let flows = (0..=255).map(|port| {
        let mut frame = frame(1, 64);
        frame[35] = port;
        frame
    });
    scratch.write("in", flows);
    for (option, queues) in [("--rss-ip", 1), ("--rss-udp", 4)] {
        let run = scratch.json(&format!(
            "{PCAP_IN_OUT} -- --forward-mode=rxonly --rxq=4 {option}"
        ));
        let streams = run["streams"].as_array().unwrap().iter();
        let busy = streams.filter(|stream| stream["rx_packets"] != 0);
        assert_eq!(busy.count(), queues);
    }
}

#[test]
fn mac_mode_addresses_frames_from_the_sending_port_to_its_peer() {
    let scratch = scratch_with_input(100);
    for (option, peer) in [
        ("", [2, 0, 0, 0, 0, 1]),
        ("--eth-peer=1,0a:0b:0c:0d:0e:0f", [10, 11, 12, 13, 14, 15]),
    ] {
        let run = scratch.json(&format!(
            "--vdev model0,rx_pcap=in --vdev model1,tx_pcap=out -- --forward-mode=mac {option}"
        ));
        let source = mac(&run["ports"][1]);
        assert_ne!(source, mac(&run["ports"][0]));
        let addressed = |frame: Frame| padded([&peer, &source, &frame[12..]].concat());
        scratch.assert_capture("out", mixed_frames(100).map(addressed));
    }
}

#[test]
fn rxonly_counts_every_frame_and_sends_none() {
    let scratch = scratch_with_input(5000);
    let run = scratch.json(&format!("{PCAP_IN_OUT} -- --forward-mode=rxonly"));
    let bytes: usize = mixed_frames(5000).map(|frame| padded(frame).len()).sum();
    assert_eq!(run["ports"][0]["rx_packets"], 5000);
    assert_eq!(run["ports"][0]["rx_bytes"], bytes);
    scratch.assert_capture("out", []);
}

#[test]
fn txonly_sends_valid_udp_frames_of_the_given_length() {
    let scratch = Scratch::new();
    let mut running =
        scratch.spawn("--vdev model0,tx_pcap=out -- --forward-mode=txonly --txpkts=64,36 --txq=2");
    running.wait_until(0, "TX-packets:", 5000);
    let run = running.stop(Signal::INT);
    let port = &run["ports"][0];

    let first = scratch.read("out").next().unwrap();
    assert_eq!(first.len(), 100);
    assert_eq!(first[..12], [[2, 0, 0, 0, 0, 0], mac(port)].concat());
    let packet = SlicedPacket::from_ethernet(&first).unwrap();
    let (Some(NetSlice::Ipv4(ip)), Some(TransportSlice::Udp(udp))) = (packet.net, packet.transport)
    else {
        panic!("not UDP over IPv4");
    };
    assert_eq!(ip.header().destination(), [198, 18, 0, 2]);
    assert_eq!((udp.destination_port(), udp.payload().len()), (9, 58));
    let sent = count(&port["tx_packets"]) as usize;
    scratch.assert_capture("out", std::iter::repeat_n(first.clone(), sent));
}

#[test]
fn a_capture_crosses_a_plug_and_a_cable_whole() {
    let scratch = scratch_with_input(20_000);
    for others in [
        "--vdev model1",
        "--vdev model1,peer=model2 --vdev model2,card=cx4",
    ] {
        scratch.json(&format!("{PCAP_IN_OUT} {others} -- --rxd=64 --txd=64"));
        scratch.assert_capture("out", mixed_frames(20_000).map(padded));
    }
}

#[test]
fn infinite_rx_repeats_the_capture() {
    let scratch = scratch_with_input(7);
    let mut running = scratch.spawn(&format!("{PCAP_IN_OUT},infinite_rx=1 --"));
    running.wait_for(0, 1000);
    let received = count(&running.stop(Signal::INT)["total"]["rx_packets"]);
    let expected = mixed_frames(7).map(padded).cycle().take(received as usize);
    scratch.assert_capture("out", expected);
}

#[test]
fn a_frame_over_the_mtu_is_a_counted_drop() {
    let scratch = Scratch::new();
    let mut huge = frame(4, 100);
    huge.resize(80_066, 0);
    let frames = [frame(1, 1514), frame(2, 1600), frame(3, 9014), huge];
    scratch.write("in", frames.iter().chain([&frame(5, 60)]));
    for card in CARDS {
        for (options, passed) in [("", 1), ("--max-pkt-len=9018", 3)] {
            let line = format!("{PCAP_IN_OUT},card={card} -- {options}");
            let dropped = (frames.len() - passed) as u64;
            let run = scratch.json(&line);
            assert_eq!(run["ports"][0]["rx_dropped"], dropped, "{line}");
            // A virtual function's MTU does not bind the card, so its driver drops some of them.
            let by_card = count(&run["ports"][0]["model"]["dropped_oversize"]);
            let by_driver = u64::from(card.contains("vf=1") && passed == 1);
            assert_eq!(by_card + by_driver, dropped, "{line}");
            assert_eq!(run["total"]["rx_dropped"], dropped);
            let expected = frames[..passed].iter().cloned().chain([frame(5, 60)]);
            scratch.assert_capture("out", expected);

            let text = scratch.text(&line);
            assert_eq!(number_after(&text, "RX-dropped:"), Some(dropped));
            assert_eq!(number_after(&text, "over the MTU:"), Some(by_card));
        }
    }
}

#[test]
fn an_untrusted_vf_receives_only_what_is_addressed_to_it() {
    let scratch = Scratch::new();
    let mut broadcast = frame(2, 60);
    broadcast[..6].fill(0xff);
    scratch.write("in", [frame(1, 60), broadcast.clone()]);
    let run = scratch.json(&format!("{PCAP_IN_OUT},vf=1,trust=0"));
    assert_eq!(run["ports"][0]["model"]["dropped_filtered"], 1);
    scratch.assert_capture("out", [broadcast]);
}
