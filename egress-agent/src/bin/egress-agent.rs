fn main() -> std::process::ExitCode {
    egress_agent::service::main()
}
