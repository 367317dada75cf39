package main

import (
	"bytes"
	"io"
	"os"
	"runtime"
	"runtime/pprof"

	"github.com/google/pprof/profile"
)

const memProfileRate = 64 << 10

// profiler records the timed parts of a run, and nothing between them.
type profiler struct {
	cpuFile, memFile string
	cpuParts         []*profile.Profile
}

func (p *profiler) prepare() {
	if p.memFile != "" {
		runtime.MemProfileRate = 0
	}
}

func (p *profiler) start() (stop func() error, err error) {
	var cpu bytes.Buffer
	if p.cpuFile != "" {
		if err := pprof.StartCPUProfile(&cpu); err != nil {
			return nil, err
		}
	}
	if p.memFile != "" {
		runtime.MemProfileRate = memProfileRate
	}
	return func() error {
		p.prepare()
		if p.cpuFile == "" {
			return nil
		}
		pprof.StopCPUProfile()
		part, err := profile.Parse(&cpu)
		if err == nil {
			p.cpuParts = append(p.cpuParts, part)
		}
		return err
	}, nil
}

func (p *profiler) write() error {
	if p.memFile != "" {
		runtime.GC()                            // publishes the last samples
		runtime.MemProfileRate = memProfileRate // by which they are scaled
		if err := writeFile(p.memFile, func(w io.Writer) error { return pprof.Lookup("allocs").WriteTo(w, 0) }); err != nil {
			return err
		}
	}
	if len(p.cpuParts) == 0 {
		return nil
	}
	merged, err := profile.Merge(p.cpuParts)
	if err != nil {
		return err
	}
	return writeFile(p.cpuFile, merged.Write)
}

func writeFile(name string, write func(io.Writer) error) error {
	var content bytes.Buffer
	if err := write(&content); err != nil {
		return err
	}
	return os.WriteFile(name, content.Bytes(), 0o644)
}
