//! Writes the tree that the driver would publish under `/sys/devices/virtual/kfd/kfd/topology`.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

#[path = "src/hardware.rs"]
mod hardware;
use hardware::{COMPUTE_UNITS, GPU_IDS, LDS_BYTES, VRAM_BYTES, WAVES_PER_COMPUTE_UNIT};

const CPU_NODE: u64 = 0;

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src/hardware.rs");
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    topology(&out.join("linked"), true)?;
    topology(&out.join("unlinked"), false)
}

fn topology(root: &Path, gpus_are_peers: bool) -> io::Result<()> {
    write(&root.join("generation_id"), "1\n")?;
    write(&root.join("system_properties"), "platform_oem 0\nplatform_id 0\nplatform_rev 0\n")?;
    let gpu_nodes = 1..=GPU_IDS.len() as u64;
    cpu(&root.join("nodes/0"), &gpu_nodes.clone().collect::<Vec<_>>())?;
    for (node, id) in gpu_nodes.clone().zip(GPU_IDS) {
        let peers = gpu_nodes.clone().filter(|&other| gpus_are_peers && other != node);
        let links: Vec<_> = [CPU_NODE].into_iter().chain(peers).collect();
        gpu(&root.join(format!("nodes/{node}")), node, id, &links)?;
    }
    Ok(())
}

fn cpu(dir: &Path, links: &[u64]) -> io::Result<()> {
    write(&dir.join("gpu_id"), "0\n")?;
    properties(
        dir,
        &[
            ("cpu_cores_count", 2),
            ("mem_banks_count", 1),
            ("io_links_count", links.len() as u64),
            ("p2p_links_count", 0),
        ],
    )?;
    properties(&dir.join("mem_banks/0"), &[("heap_type", 0), ("size_in_bytes", 16 << 30), ("width", 64)])?;
    pcie_links(dir, CPU_NODE, links)
}

fn gpu(dir: &Path, node: u64, id: u32, links: &[u64]) -> io::Result<()> {
    const SIMDS_PER_COMPUTE_UNIT: u32 = 4;
    const DOORBELLS_64_BIT: u64 = 2 << 12;
    const SRAM_ECC: u64 = 1 << 26;
    /// Memory that the host cannot map, so that touching it by mistake crashes.
    const PRIVATE_FRAME_BUFFER: u64 = 2;

    write(&dir.join("gpu_id"), &format!("{id}\n"))?;
    properties(
        dir,
        &[
            ("gfx_target_version", 90010),
            ("vendor_id", 0x1002),
            ("device_id", 0x740f),
            ("location_id", node << 8),
            ("unique_id", id.into()),
            ("drm_render_minor", 127 + node),
            ("capability", DOORBELLS_64_BIT | SRAM_ECC),
            ("fw_version", 78),
            ("sdma_fw_version", 8),
            ("simd_count", (COMPUTE_UNITS * SIMDS_PER_COMPUTE_UNIT).into()),
            ("simd_per_cu", SIMDS_PER_COMPUTE_UNIT.into()),
            ("array_count", 1),
            ("simd_arrays_per_engine", 1),
            ("cu_per_simd_array", COMPUTE_UNITS.into()),
            ("max_waves_per_simd", (WAVES_PER_COMPUTE_UNIT / SIMDS_PER_COMPUTE_UNIT).into()),
            ("max_slots_scratch_cu", WAVES_PER_COMPUTE_UNIT.into()),
            ("wave_front_size", 64),
            ("lds_size_in_kb", (LDS_BYTES >> 10).into()),
            ("max_engine_clk_fcompute", 1700),
            ("local_mem_size", VRAM_BYTES),
            ("num_sdma_engines", 2),
            ("num_sdma_queues_per_engine", 8),
            ("num_cp_queues", 24),
            ("mem_banks_count", 1),
            ("caches_count", 1),
            ("io_links_count", links.len() as u64),
            ("p2p_links_count", 0),
        ],
    )?;
    properties(
        &dir.join("mem_banks/0"),
        &[("heap_type", PRIVATE_FRAME_BUFFER), ("size_in_bytes", VRAM_BYTES), ("width", 4096)],
    )?;
    // ROCr 5.2 asserts that a GPU has a cache.
    properties(&dir.join("caches/0"), &[("level", 1), ("size", 16), ("cache_line_size", 64), ("type", 9)])?;
    pcie_links(dir, node, links)
}

fn pcie_links(dir: &Path, from: u64, targets: &[u64]) -> io::Result<()> {
    targets.iter().enumerate().try_for_each(|(index, &to)| {
        let link = [("type", 2), ("node_from", from), ("node_to", to), ("weight", 20), ("flags", 1)];
        properties(&dir.join(format!("io_links/{index}")), &link)
    })
}

fn properties(dir: &Path, values: &[(&str, u64)]) -> io::Result<()> {
    let text: String = values.iter().map(|(name, value)| format!("{name} {value}\n")).collect();
    write(&dir.join("properties"), &text)
}

fn write(path: &Path, text: &str) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    fs::write(path, text)
}
