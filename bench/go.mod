module github.com/gocx-project/gocx/bench

go 1.27.0

replace github.com/gocx-project/gocx => ../

require (
	github.com/elastic/go-seccomp-bpf v1.6.0
	github.com/gocx-project/gocx v0.0.0
	github.com/google/go-cmp v0.7.0
	github.com/spf13/pflag v1.1.0
	golang.org/x/sys v0.51.0
	google.golang.org/grpc v1.86.0
)

require (
	github.com/agnivade/levenshtein v1.2.2 // indirect
	go.uber.org/goleak v1.3.0 // indirect
	go.uber.org/multierr v1.11.0 // indirect
	go.uber.org/zap v1.28.0 // indirect
	golang.org/x/net v0.65.0 // indirect
	golang.org/x/text v0.45.0 // indirect
	golang.org/x/time v0.16.0 // indirect
	google.golang.org/genproto/googleapis/rpc v0.0.0-20261221170044-6871568f69e5 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
)
