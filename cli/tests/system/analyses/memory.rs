//! The analyses of the bus trace.

use super::*;

pub fn aligned_arrays_conflict_and_shifted_ones_hit(folder: &Path) {
    let traced = Traced::new(folder, "rows", &[]);
    let result = traced.analyze(&[]);
    for name in ["left", "right"] {
        assert_near(object(&result, name), "conflicts", 16_384.0, 0.001);
    }
    for name in ["behind", "ahead"] {
        assert_within(object(&result, name), "hit_rate", 0.97..=127.0 / 128.0);
    }
    let aligned = traced.analyze(&["--region", "aligned"]);
    let worst = &aligned["pairs"][0];
    assert!(worst["first"].as_str().unwrap().starts_with("left"), "{worst}");
    assert_within(worst, "share", 0.98..=1.0);
    assert!(worst["second"].as_str().unwrap().starts_with("right"), "{worst}");
    assert_eq!(traced.analyze(&["--page-policy", "closed"])["hits"], 0);
}

pub fn capacity_conflict_and_cold_misses_are_told_apart(folder: &Path) {
    let result = Traced::new(folder, "cache", &[]).analyze(&["--region", "reads"]);
    for (name, misses, stride, saved) in [
        ("table", 98_304, 64, 0.875),
        ("column", 32_000, 16_384, 0.999),
        ("stream", 32_768, 64, 0.0),
    ] {
        assert_near(object(&result, name), "misses", misses.into(), 0.002);
        assert_near(object(&result, name), "saved_by_4x_cache", saved, 0.01);
        assert_eq!(row(&result["strides"], "object", name)["stride_bytes"], stride);
    }
    assert_eq!(result["sets"][0]["set"], 5);
    assert_eq!(row(&result["pages"], "object", "column")["misses"], 1000);
    assert_near(&result["larger_caches"][0], "misses_saved", 31_968.0, 0.05);
    assert_near(&result["larger_caches"][1], "misses_saved", 31_968.0 + 7.0 * 12_288.0, 0.05);
}

pub fn small_pages_are_walked_in_order_and_huge_ones_are_not(folder: &Path) {
    let traced = Traced::new(folder, "tlb", &["--tlb"]);
    let result = traced.analyze(&["--region", "reads"]);
    assert_near(object(&result, "small"), "walks", 40_960.0, 0.002);
    assert_near(object(&result, "small"), "saved_by_huge_pages", 40_952.0, 0.002);
    assert_within(&result, "walks", 40_900.0..=41_100.0);
    assert_within(&result, "upper_level_reads", 8.0..=200.0);
    assert!(!result.to_string().contains("no --tlb"));
    let groups = rows(&result["pages"], "object", "small");
    assert_eq!(groups.len(), 512);
    // As with reads, the region counts once it has surely begun, which is a few walks after it has.
    groups[..504].iter().for_each(|group| assert_within(group, "walks", 80.0..=82.0));
    groups[504..].iter().for_each(|group| assert_within(group, "walks", 72.0..=82.0));

    let address = |text: &str| u64::from_str_radix(&text.trim()[2..], 16).unwrap();
    let sequence = result["sequence"].as_array().unwrap().iter();
    let offsets = sequence
        .map(|walk| address(walk["vaddr"].as_str().unwrap()).wrapping_sub(address(&traced.output)));
    let walked: Vec<u64> = offsets.filter(|&offset| offset < 16 << 20).take(800).collect();
    let from = |first: u64| Vec::from_iter((first..first + 800).map(|page| page / 8 * 32_768));
    assert!((0..=64).any(|first| walked == from(first)), "{walked:?}");
}

pub fn walks_without_the_model_are_called_the_kernels(folder: &Path) {
    succeeds(hmtt().current_dir(folder).args(["run", "-o", "cap", "--llc", "64K", "--", "true"]));
    let answer = succeeds(hmtt().current_dir(folder).args(["analyze", "tlb", "cap"]));
    assert!(
        answer.starts_with("This run had no --tlb") && !answer.contains("would save"),
        "{answer}"
    );
}

pub fn opening_rows_costs_the_energy_that_the_datasheet_gives(folder: &Path) {
    let result = Traced::new(folder, "power", &[]).analyze(&[]);
    assert_near(object(&result, "along"), "energy_mj", 0.093, 0.02);
    assert_near(object(&result, "across"), "energy_mj", 0.2307, 0.002);
    let idle = |window: &&Value| (window["total_mw"].as_f64().unwrap() - 881.0).abs() < 9.0;
    let timeline = &result["timeline"];
    assert!(timeline.as_array().unwrap().iter().filter(idle).count() >= 4, "{timeline}");
}

pub fn the_hot_arrays_belong_in_the_fast_tier(folder: &Path) {
    let traced = Traced::new(folder, "placement", &[]);
    let [_, pid] = traced.after_naming("archive");
    let result = traced.analyze(&["--fast", "1M", "--slow", "nvm", &pid]);
    for name in ["index", "journal"] {
        assert_within(row(&result["fast_objects"], "object", name), "placed", 0.9..=1.0);
    }
    assert!(rows(&result["fast_objects"], "object", "archive").is_empty());
    let policy = |name| row(&result["policies"], "policy", name);
    assert_within(policy("first touch"), "fast_share", 0.0..=0.1);
    assert_within(policy("migration"), "fast_share", 0.6..=0.85);
    assert_within(policy("hottest first"), "fast_share", 0.7..=0.85);
    assert_near(policy("first touch"), "worst_page_writes", 21.0 * 64.0, 0.1);
    for prefetcher in ["next line", "stride"] {
        assert_within(row(&result["dram_cache"], "prefetcher", prefetcher), "hit_rate", 0.9..=1.0);
    }
}

pub fn three_loops_are_three_phases(folder: &Path) {
    let traced = Traced::new(folder, "phases", &[]);
    let [from, pid] = traced.after_naming("table");
    let result = traced.analyze(&[&from, &pid]);
    // The exit may be a phase too, and be led by the last reads of the last loop.
    let is_loop = |phase: &&Value| phase["reads"].as_u64().unwrap() > 50_000;
    let loops: Vec<_> = result["phases"].as_array().unwrap().iter().filter(is_loop).collect();
    let phases: [&Value; 3] = loops.try_into().unwrap_or_else(|_| panic!("{:#}", result["phases"]));
    let expected = [("input", 1.0, 64.0), ("output", 2.0, 32.0), ("table", 0.5, 16.0)];
    for (phase, (name, size, passes)) in phases.iter().zip(expected) {
        assert!(phase["top_object"].as_str().unwrap().starts_with(name), "{phase:#}");
        assert_near(phase, "reads", size * passes * MIB / 64.0, 0.1);
    }
    let figure = |column| phases.map(|phase| phase[column].as_f64().unwrap());
    assert_near(phases[1], "writes", MIB, 0.1);
    assert_near(phases[1], "working_set", 2.0 * MIB, 0.2);
    let [fast, _, slow] = figure("bandwidth_mb_per_s");
    assert!(slow < fast / 4.0, "{slow} and {fast}");
}
