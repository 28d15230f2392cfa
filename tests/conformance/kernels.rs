use omptgt::runtime::{Dims, ErrorKind, Trace};

use crate::{Rig, fixture, launch, load, read, read_words, suite_images};

pub fn padded_arguments_arrive(plugin: &str) {
    let rig = Rig::new(plugin);
    let (out, mut stream) = (rig.device.alloc(48).unwrap(), rig.stream());
    let args = [
        (-1i8).into(),
        2.5f64.into(),
        (-300i16).into(),
        (1i64 << 40).into(),
        0.25f32.into(),
        200u8.into(),
        (&out).into(),
    ];
    launch(&mut stream, &rig.kernel("padded"), Dims::default(), &args).unwrap();
    let values: Vec<_> =
        read(&mut stream, &out).as_chunks().0.iter().copied().map(f64::from_ne_bytes).collect();
    assert_eq!(values, [-1.0, 2.5, -300.0, (1i64 << 40) as f64, 0.25, 200.0]);
}

pub fn globals_are_found_by_name(plugin: &str) {
    let rig = Rig::new(plugin);
    let (counter, mut stream) = (rig.module.global("counter").unwrap(), rig.stream());
    assert_eq!(read_words(&mut stream, &counter), [7]);
    stream.write(&counter, &41u32.to_ne_bytes()).unwrap();
    launch(&mut stream, &rig.kernel("no_params"), Dims::default(), &[]).unwrap();
    assert_eq!(read_words(&mut stream, &counter), [42]);
}

pub fn each_load_has_its_own_globals(plugin: &str) {
    let rig = Rig::new(plugin);
    let mut stream = rig.stream();
    for _ in 0..3 {
        let module = load(&rig.device, &suite_images()).unwrap();
        launch(&mut stream, &module.kernel("no_params").unwrap(), Dims::default(), &[]).unwrap();
        assert_eq!(read_words(&mut stream, &module.global("counter").unwrap()), [8]);
    }
    assert_eq!(read_words(&mut stream, &rig.module.global("counter").unwrap()), [7]);
}

pub fn wrong_launches_are_refused(plugin: &str) {
    let rig = Rig::new(plugin);
    let (add, data, mut stream) = (rig.kernel("add"), rig.buffer_of(&[5]), rig.stream());
    let foreign = rig.runtime.open("host:1").unwrap().alloc(4).unwrap();
    let one = Dims::default();
    for (dims, args, words) in [
        (one, &[1i32.into(), (&data).into()][..], "takes 3 arguments, not 2"),
        (one, &[1i64.into(), 1u32.into(), (&data).into()], "as argument 0, not i64"),
        (one, &[1i32.into(), 1f32.into(), (&data).into()], "as argument 1, not f32"),
        (one, &[1i32.into(), 1u32.into(), (&foreign).into()], "belongs to host:1"),
        (Dims::linear(0, 1), &[1i32.into(), 1u32.into(), (&data).into()], "cannot be 0"),
        (Dims::linear(1, 4096), &[1i32.into(), 1u32.into(), (&data).into()], "block"),
    ] {
        let error = launch(&mut stream, &add, dims, args).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(words), "{error}");
    }
    assert_eq!(read_words(&mut stream, &data), [5]);
}

pub fn missing_names_are_reported(plugin: &str) {
    let rig = Rig::new(plugin);
    let error = rig.module.kernel("paded").unwrap_err();
    assert!(error.kind() == ErrorKind::NotFound && error.to_string().contains("it has padded"), "{error}");
    assert_eq!(rig.module.global("add").unwrap_err().kind(), ErrorKind::NotFound);
}

pub fn a_foreign_image_is_refused(plugin: &str) {
    let error = load(&Rig::new(plugin).device, &fixture("features-v3.hsaco")).unwrap_err();
    assert!(error.kind() == ErrorKind::Incompatible && error.to_string().contains("gfx906"), "{error}");
}

pub fn a_trace_holds_copies_and_kernels(plugin: &str) {
    let trace = Trace::default();
    let rig = Rig::with(plugin, |options| options.trace = Some(trace.clone()));
    let (data, mut stream) = (rig.buffer_of(&[1; 100]), rig.stream());
    rig.apply(&mut stream, &rig.kernel("add"), 1, &data);
    read(&mut stream, &data);

    let mut json = Vec::new();
    trace.write(&mut json).unwrap();
    let json: serde_json::Value = serde_json::from_slice(&json).unwrap();
    let spans: Vec<_> =
        json["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X").collect();
    let names: Vec<_> = spans.iter().map(|span| span["name"].as_str().unwrap()).collect();
    assert!(names[0].starts_with("load "));
    assert_eq!(names[1..], ["copy 400 bytes to the device", "add", "copy 400 bytes to the host"]);
    assert!(spans[1..].iter().map(|span| span["ts"].as_f64().unwrap()).is_sorted());
}

pub fn grids_have_three_dimensions(plugin: &str) {
    let rig = Rig::new(plugin);
    let (out, mut stream) = (rig.device.alloc(4 * 8 * 6 * 6).unwrap(), rig.stream());
    launch(&mut stream, &rig.kernel("coordinates"), Dims::new([2, 3, 2], [4, 2, 3]), &[(&out).into()])
        .unwrap();
    let expected: Vec<u32> = (0..8 * 6 * 6).map(|i| (i % 8) | (i / 8 % 6) << 8 | (i / 48) << 16).collect();
    assert_eq!(read_words(&mut stream, &out), expected);
}

pub fn dynamic_shared_memory_works(plugin: &str) {
    let rig = Rig::new(plugin);
    let mut words: Vec<u32> = (0..128).collect();
    let (data, mut stream) = (rig.buffer_of(&words), rig.stream());
    // Two lookups share one function, and the smaller launch of one must not limit the other.
    let (most, kernels) =
        (rig.device.info().limits.unwrap().max_shared as u32, ["reverse"; 2].map(|name| rig.kernel(name)));
    for (kernel, shared) in [(0, 512), (0, most), (1, most - 1024), (0, most)] {
        let mut dims = Dims::linear(1, 128);
        dims.shared = shared;
        launch(&mut stream, &kernels[kernel], dims, &[(&data).into()]).unwrap();
        words.reverse();
        assert_eq!(read_words(&mut stream, &data), words);
    }
}
