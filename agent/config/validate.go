package config

import (
	"cmp"
	"os"
)

// Validate checks an agent's command line and the files that it names, as [Load] would. It only
// warns of what another host or another flag would mend: TLS files that are missing, and the lack
// of one address to advertise.
func Validate(args []string) (warnings []string, err error) {
	_, warnings, err = Preview(args)
	return warnings, err
}

// Preview is [Validate] that also returns the settings, for further checks. They are not for
// starting an agent, as the advertised address may be a stand-in.
func Preview(args []string) (c *Config, warnings []string, err error) {
	line, err := parseFlags(args)
	if err != nil {
		return nil, nil, err
	}
	l := newLoader()
	l.previewing = true
	l.load(line)
	if err := l.err(); err != nil {
		return nil, l.warnings, err
	}
	l.warnOfMissingTLSFiles()
	return l.Config, l.warnings, nil
}

// assumeAnAddress stands in for the -bind or -advertise that the agent's own command line may have.
func (l *loader) assumeAnAddress() {
	a := &l.addresses
	bind, err := expandToOneIP(cmp.Or(a.bind, "0.0.0.0"))
	if err != nil || !bind.IsUnspecified() || a.advertise != "" || l.Mode == Standalone {
		return
	}
	if found := hostAddresses(bind.Is4()); len(found) != 1 {
		l.warnAt(&a.bind, "on this host the agent will need -bind or -advertise, as it has %d addresses to choose from", len(found))
		a.advertise = loopback.String()
	}
}

// warnOfMissingTLSFiles only warns, as files are often validated away from the host that uses them.
func (l *loader) warnOfMissingTLSFiles() {
	for _, p := range []*TLSProtocol{&l.TLS.HTTPS, &l.TLS.InternalRPC, &l.TLS.GRPC} {
		for _, path := range []*string{&p.CAFile, &p.CAPath, &p.CertFile, &p.KeyFile} {
			if _, err := os.Stat(*path); *path != "" && err != nil {
				l.warnAt(path, "the agent will need this file: %v", err)
			}
		}
	}
}
