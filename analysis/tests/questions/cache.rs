use super::*;

fn with_array(size: u64) -> Synthetic {
    let mut machine = Synthetic::default();
    let task = machine.process(10, "program");
    object(&mut machine, task, "array", 64 * MIB, size);
    machine
}

#[test]
fn a_cache_that_holds_the_array_saves_all_but_the_first_pass() {
    // Large enough for the lines to be sampled.
    let mut machine = with_array(6 * MIB);
    sweep(&mut machine, 64 * MIB, 6 * MIB, 8);
    let result = ask(&machine, cache_of(2 * MIB));
    assert_eq!(result["misses"], 8 * 6 * MIB / 64);
    assert!(result["reuse_sampling_period"].as_u64() > Some(1));
    assert_eq!(result["larger_caches"][0]["misses_saved"], 0);
    assert_eq!(result["larger_caches"][1]["size"], 8 * MIB);
    assert_near(&result["larger_caches"][1]["share"], 0.875, 0.02);
}

#[test]
fn reuse_distances_match_a_plain_lru_stack() {
    let (mut machine, mut random) = (with_array(MIB), fastrand::Rng::with_seed(1));
    let (mut stack, mut within) = (Vec::new(), [0; 2]);
    for _ in 0..20_000 {
        let line = 64 * MIB + 64 * random.u64(..500);
        machine.read(line);
        if let Some(depth) = stack.iter().position(|&known| known == line) {
            stack.remove(depth);
            within = [within[0] + u64::from(depth < 128), within[1] + u64::from(depth < 256)];
        }
        stack.insert(0, line);
    }
    let sizes = &ask(&machine, cache_of(4096))["larger_caches"];
    assert_eq!([&sizes[0]["misses_saved"], &sizes[1]["misses_saved"]], within);
}

#[test]
fn a_stride_of_the_way_size_lands_in_one_set() {
    let mut machine = with_array(16 * MIB);
    (0..256).for_each(|step| machine.read(64 * MIB + 3 * 64 + step * 65_536));
    let result = ask(&machine, cache_of(MIB));
    assert_eq!([&result["sets"][0]["set"], &result["sets"][0]["misses"]], [3, 256]);
    assert_eq!(
        [&result["strides"][0]["stride_bytes"], &result["strides"][0]["misses"]],
        [65_536, 254]
    );
    assert_eq!([&result["gaps"][0]["from_ns"], &result["gaps"][0]["misses"]], [8, 255]);
}

#[test]
fn write_backs_are_not_misses_of_their_page() {
    let mut machine = with_array(MIB);
    sweep(&mut machine, 64 * MIB + 8192, 4096, 3);
    lines(64 * MIB, 4096).for_each(|line| machine.write(line));
    let result = ask(&machine, "cache");
    assert_eq!([&result["misses"], &result["write_backs"]], [192, 64]);
    assert_eq!(result["pages"].as_array().unwrap().len(), 1);
    assert_eq!(result["pages"][0]["vaddr"], format!("{:#x}", VIRTUAL + 64 * MIB + 8192));
}

#[test]
fn a_stride_between_whole_lines_is_found_to_the_byte() {
    let mut machine = with_array(MIB);
    (0..2000).for_each(|step| machine.read(64 * MIB + step * 496));
    assert_eq!(ask(&machine, "cache")["strides"][0]["stride_bytes"], 496);
}
