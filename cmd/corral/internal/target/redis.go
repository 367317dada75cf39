// Package target turns what people type into connections to Redis and MySQL. Nothing that it returns
// for printing holds a password: parsers' errors quote their input, so they are not passed on.
package target

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cmd/corral/internal/show"
)

// Redis says how to reach a Redis server and the other nodes of its cluster.
type Redis struct{ options *redis.Options }

// ParseRedis accepts a redis://, rediss:// or unix:// URL, host:port, a host, a port or a socket's path.
// An empty address is localhost:6379. The password applies unless the address has its own.
func ParseRedis(address, password string, timeout time.Duration) (*Redis, error) {
	scheme, user, own, rest := splitAddress(address)
	if own == "" && user != "" && !strings.Contains(address, user+":") && password == "" {
		user, own = "", user // redis://secret@host, as redis-cli reads it
	}
	if scheme == "" {
		scheme, rest = "redis", withHost(rest)
		if strings.HasPrefix(rest, "/") {
			scheme = "unix"
		}
	}
	parsed, err := redis.ParseURL(scheme + "://" + rest)
	if err != nil || parsed.Network == "tcp" && !validAddr(parsed.Addr) {
		return nil, errors.New("the Redis address is not valid: write host:port or " +
			"redis[s]://[user:password@]host[:port][/db], and name just one node of a cluster")
	}
	return &Redis{&redis.Options{
		Network: parsed.Network, Addr: parsed.Addr, DB: parsed.DB, TLSConfig: parsed.TLSConfig,
		Username: unescape(user), Password: cmp.Or(unescape(own), password),
		// One attempt: a retry would hide the very fault that is looked for.
		MaxRetries: -1, DialerRetries: 1, PoolSize: 2,
		DialTimeout: timeout, ReadTimeout: timeout, WriteTimeout: timeout, ContextTimeoutEnabled: true,
		Protocol: 2, DisableIdentity: true,
	}}, nil
}

// UseTLSFiles switches TLS on if any file is named: trusted authorities, and a client certificate with
// its key, all in PEM.
func (r *Redis) UseTLSFiles(authorities, certificate, key string) error {
	if authorities+certificate+key == "" {
		return nil
	}
	host, _, _ := net.SplitHostPort(r.options.Addr)
	config := cmp.Or(r.options.TLSConfig, &tls.Config{ServerName: host})
	r.options.TLSConfig = config
	if authorities != "" {
		pem, err := os.ReadFile(authorities)
		if err != nil {
			return fmt.Errorf("--cacert: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return fmt.Errorf("--cacert: %s holds no PEM certificate", authorities)
		}
	}
	if certificate+key != "" {
		pair, err := tls.LoadX509KeyPair(certificate, cmp.Or(key, certificate))
		if err != nil {
			return fmt.Errorf("--cert and --key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return nil
}

// Addr returns the address of the node that the user named.
func (r *Redis) Addr() string { return r.options.Addr }

// DB returns the database number.
func (r *Redis) DB() int { return r.options.DB }

// Timeout returns how long an answer may take.
func (r *Redis) Timeout() time.Duration { return r.options.ReadTimeout }

// Client returns a client for one node.
func (r *Redis) Client(addr string) *redis.Client {
	options := *r.options
	if addr != options.Addr {
		options.Network, options.Addr = "tcp", addr
	}
	return redis.NewClient(&options)
}

// Explain says what an error from Redis means, and whether it shows an outage. If not, the fault lies
// in how the command was called.
func (r *Redis) Explain(err error) (text string, outage bool) {
	var (
		lookup      *net.DNSError
		certificate *tls.CertificateVerificationError
		operation   *net.OpError
		network     net.Error
		reply       redis.Error
	)
	text = scrub(err, r.options.Password)
	switch {
	case redis.IsAuthError(err) && r.options.Password == "":
		return "a password is needed: set CORRAL_REDIS_PASSWORD", false
	case redis.IsAuthError(err):
		return "the user name or password was refused", false
	case errors.As(err, &lookup) && lookup.IsNotFound:
		return "no such host", false
	case errors.As(err, &certificate):
		return text + " (--cacert names an authority to trust)", false
	case errors.As(err, &operation) && operation.Op == "remote error":
		return text + " (--cert and --key give a client certificate)", false
	case errors.As(err, new(tls.RecordHeaderError)):
		return "the server does not speak TLS: use redis://", false
	case errors.Is(err, syscall.ECONNREFUSED):
		return "connection refused", true
	case silent(err):
		return "no answer within " + show.Duration(r.Timeout()), true
	case hungUp(err):
		return "the server closed the connection", true
	case errors.As(err, &reply):
		return text, redis.IsLoadingError(err) || redis.IsMaxClientsError(err) || redis.IsClusterDownError(err) ||
			redis.IsMasterDownError(err) || redis.HasErrorPrefix(err, "BUSY")
	default:
		return text, errors.As(err, &network)
	}
}

// TLSHint returns advice if err, from a server that has never answered, may come of only one side using TLS.
func (r *Redis) TLSHint(err error) string {
	switch secure := r.options.TLSConfig != nil; {
	case secure && silent(err):
		return "A server without TLS fails like this too: it takes redis://, not rediss://."
	case !secure && hungUp(err):
		return "A server that needs TLS fails like this too: it takes rediss://, not redis://."
	default:
		return ""
	}
}

func silent(err error) bool {
	network, ok := errors.AsType[net.Error](err)
	return ok && network.Timeout()
}

func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// splitAddress takes the credentials off at the last @, so that a password needs no escaping.
func splitAddress(address string) (scheme, user, password, rest string) {
	rest = strings.TrimSpace(address)
	if before, after, ok := strings.Cut(rest, "://"); ok && !strings.ContainsAny(before, ":@") {
		scheme, rest = strings.ToLower(before), after
	}
	if at := strings.LastIndexByte(rest, '@'); at >= 0 {
		user, password, _ = strings.Cut(rest[:at], ":")
		rest = rest[at+1:]
	}
	return scheme, user, password, rest
}

// withHost completes a bare port, and puts a bare IPv6 address in brackets.
func withHost(address string) string {
	if _, err := strconv.Atoi(strings.TrimPrefix(address, ":")); err == nil {
		return "localhost:" + strings.TrimPrefix(address, ":")
	}
	if strings.Contains(address, ":") && net.ParseIP(address) != nil {
		return "[" + address + "]"
	}
	return address
}

func validAddr(addr string) bool {
	host, port, err := net.SplitHostPort(addr)
	if err != nil || strings.ContainsAny(host, ", ") {
		return false
	}
	_, err = strconv.ParseUint(port, 10, 16)
	return err == nil
}

// unescape decodes %XX, and leaves alone text that was plainly never encoded.
func unescape(text string) string {
	if decoded, err := url.PathUnescape(text); err == nil {
		return decoded
	}
	return text
}

// scrub makes a server's error printable. Some errors quote the command, which may be the login.
func scrub(err error, password string) string {
	text := err.Error()
	if password != "" {
		text = strings.ReplaceAll(text, password, "***")
	}
	return show.Text(text, 300)
}
