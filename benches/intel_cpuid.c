/*
 * Lets MegEngine Lite's nchw88 kernels run on an AMD processor, where their library fails to count the cores and
 * hangs. Preloaded into Lite's process, this answers CPUID with Intel's vendor name and the processor's real
 * features and caches. It needs `cpuid_fault` among the flags of /proc/cpuinfo.
 */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

enum { INTEL_CACHE_LEAF = 4, AMD_CACHE_LEAF = 0x8000001d };

static void answer(int number, siginfo_t* info, void* context) {
    (void)info;
    greg_t* registers = ((ucontext_t*)context)->uc_mcontext.gregs;
    const unsigned char* code = (const unsigned char*)registers[REG_RIP];
    if (code[0] != 0x0f || code[1] != 0xa2) {
        signal(number, SIG_DFL);
        return;
    }
    unsigned leaf = registers[REG_RAX], a, b, c, d;
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 1);
    __cpuid_count(leaf == INTEL_CACHE_LEAF ? AMD_CACHE_LEAF : leaf, registers[REG_RCX], a, b, c, d);
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0);
    if (leaf == 0) {
        b = signature_INTEL_ebx, c = signature_INTEL_ecx, d = signature_INTEL_edx;
    }
    registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void trap_cpuid(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer, .sa_flags = SA_SIGINFO}, NULL);
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0);
}
