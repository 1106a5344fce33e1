//! A code object: its memory image, its kernels' descriptors, and its instructions.

use std::io::Write;
use std::process::Command;
use std::sync::{Arc, OnceLock};

use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSegment, ObjectSymbol};
use rmpv::Value;

use super::Result;
use super::decode::{Action, decode};
use crate::settings::{SETTINGS, Target};

pub struct CodeObject {
    pub target: Target,
    /// As it lies in memory. Kernels read their tables of constants from it.
    pub image: Vec<u8>,
    /// By address / 4.
    instructions: Vec<Option<Instruction>>,
    symbols: Vec<(String, usize)>,
    metadata: Value,
}

pub struct Instruction {
    pub text: String,
    pub bytes: usize,
    action: OnceLock<Result<Action>>,
}

impl Instruction {
    pub fn action(&self, target: &Target) -> Result<&Action> {
        let action = self.action.get_or_init(|| decode(&self.text, target));
        action.as_ref().map_err(|why| format!("the emulator cannot run it: {why}"))
    }
}

pub struct Kernel {
    pub object: Arc<CodeObject>,
    pub entry: usize,
    pub max_threads: usize,
    pub lanes: usize,
    pub vector_registers: usize,
    pub shared_bytes: usize,
    pub private_bytes: usize,
    pub argument_bytes: usize,
    pub arguments: Vec<Argument>,
    /// The descriptor's `COMPUTE_PGM_RSRC2` and `kernel_code_properties`, which say what a wave starts with.
    pub resources: u32,
    pub properties: u16,
}

pub struct Argument {
    pub offset: usize,
    pub bytes: usize,
    /// As in `block_count_x`, for those that the runtime adds.
    pub hidden: Option<String>,
}

impl CodeObject {
    pub fn is_one(file: &[u8]) -> bool {
        ElfFile64::<LittleEndian>::parse(file)
            .is_ok_and(|elf| elf.elf_header().e_machine(LittleEndian) == object::elf::EM_AMDGPU)
    }

    pub fn load(file: &[u8]) -> Result<Self> {
        let describe = |error: object::Error| error.to_string();
        let elf = ElfFile64::<LittleEndian>::parse(file).map_err(describe)?;
        let mut image = Vec::new();
        for segment in elf.segments() {
            let (start, data) = (segment.address() as usize, segment.data().map_err(describe)?);
            image.resize(image.len().max(start + segment.size() as usize), 0);
            image[start..][..data.len()].copy_from_slice(data);
        }
        let symbol =
            |symbol: object::read::elf::ElfSymbol64<_>| Some((symbol.name().ok()?.into(), symbol.address() as _));
        let symbols = elf.dynamic_symbols().filter_map(symbol).collect();

        // The note's header and its name, "AMDGPU", take 20 bytes.
        let note = elf.section_by_name(".note").ok_or("it has no metadata")?.data().map_err(describe)?;
        let metadata = rmpv::decode::read_value(&mut &note[20..]).map_err(|error| error.to_string())?;
        let triple = metadata["amdhsa.target"].as_str().unwrap_or_default();
        let target = triple.split_once("--").and_then(|(_, id)| Target::parse(id)).ok_or("it names no target")?;

        let mut instructions: Vec<_> = (0..image.len() / 4).map(|_| None).collect();
        for (address, instruction) in disassemble(file, &target)?.lines().filter_map(parse_line) {
            instructions[address / 4] = Some(instruction);
        }
        Ok(Self { target, image, instructions, symbols, metadata })
    }

    /// Each instruction takes 4 bytes.
    #[cfg(test)]
    pub fn of_lines<'a>(target: Target, lines: impl Iterator<Item = &'a str>) -> Self {
        let instruction =
            |line: &str| Some(Instruction { text: line.trim().into(), bytes: 4, action: OnceLock::new() });
        let instructions = lines.map(instruction).collect();
        Self { target, image: Vec::new(), instructions, symbols: Vec::new(), metadata: Value::Nil }
    }

    pub fn instruction(&self, address: usize) -> Option<&Instruction> {
        self.instructions.get(address / 4)?.as_ref()
    }

    pub fn kernel(self: &Arc<Self>, name: &str) -> Option<Kernel> {
        let about = self.metadata["amdhsa.kernels"].as_array()?.iter().find(|it| it[".name"].as_str() == Some(name))?;
        let address = |name: &str| self.symbols.iter().find(|(its, _)| its == name).map(|&(_, address)| address);
        let number = |map: &Value, key: &str| map[key].as_u64().map(|number| number as usize);
        let argument = |about: &Value| {
            let hidden = about[".value_kind"].as_str()?.strip_prefix("hidden_").map(String::from);
            Some(Argument { offset: number(about, ".offset")?, bytes: number(about, ".size")?, hidden })
        };
        let descriptor = &self.image[address(about[".symbol"].as_str()?)?..];
        Some(Kernel {
            object: self.clone(),
            entry: address(name)?,
            max_threads: number(about, ".max_flat_workgroup_size")?,
            lanes: number(about, ".wavefront_size")?,
            vector_registers: number(about, ".vgpr_count")?,
            shared_bytes: number(about, ".group_segment_fixed_size")?,
            private_bytes: number(about, ".private_segment_fixed_size")?,
            argument_bytes: number(about, ".kernarg_segment_size")?,
            arguments: about[".args"].as_array()?.iter().map(argument).collect::<Option<_>>()?,
            resources: u32::from_le_bytes(descriptor[52..56].try_into().ok()?),
            properties: u16::from_le_bytes(descriptor[56..58].try_into().ok()?),
        })
    }
}

fn disassemble(file: &[u8], target: &Target) -> Result<String> {
    let run = || {
        let mut copy = tempfile::NamedTempFile::new()?;
        copy.write_all(file)?;
        Command::new(&SETTINGS.objdump)
            .args(["-d", &format!("--mcpu={}", target.processor())])
            .arg(copy.path())
            .output()
    };
    let output = run().map_err(|error| format!("cannot run {}: {error}", SETTINGS.objdump.display()))?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Reads a line such as `\ts_branch 2  // 000000001A04: BF820002 <kernel+0x10>`.
fn parse_line(line: &str) -> Option<(usize, Instruction)> {
    let (text, comment) = line.strip_prefix('\t')?.split_once("// ")?;
    let (address, words) = comment.split_once(':')?;
    let is_word = |word: &&str| word.len() == 8 && u32::from_str_radix(word, 16).is_ok();
    let bytes = 4 * words.split_whitespace().take_while(is_word).count();
    let instruction = Instruction { text: text.trim().into(), bytes, action: OnceLock::new() };
    Some((usize::from_str_radix(address, 16).ok()?, instruction))
}
