fn main() -> std::process::ExitCode {
    egress_sandbox::main()
}
