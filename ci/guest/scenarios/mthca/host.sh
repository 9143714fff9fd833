# shellcheck shell=bash
# Linux's unmodified ib_mthca probes each InfiniHost, registers memory and unloads. The model reads
# every MTT entry of a key when the key is enabled, and each must lead to mapped memory.

PAGES=2000
boot --deadline 180 --vdev model0,card=tavor --vdev model1,card=tavor,hidden_ddr=1 \
    --vdev model2,card=arbel -- "$PAGES"
expect_clean_report
expect "$REPORT" ".models | all(.counters.largest_key_entries == $PAGES)"
expect "$REPORT" '.models | all(.counters | .largest_key_fragments > 1 and .interrupts > 0)'
expect "$REPORT" '[.models[].counters.write_mtt_commands > 0] == [false, true, false]'
