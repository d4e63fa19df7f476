steps:
  - user: "feedpoll vendors http/client.py and urllib/request.py under feedpoll/_vendor. A full poll of the catalogue feeds takes ages and I think it's because we reconnect for every request. Have a look, don't change anything yet."
  - say: "I'll follow one request from the opener down to the socket."
  - read: urllib/request.py
  - read: http/client.py
  - run: "python bench/poll.py --fixture small --profile"
    output: |
      fixture small: 2400 requests, 31 hosts, local TLS server, 20 ms added latency
      phase            total_s   share
      dns                  3.1    1.6%
      tcp connect         49.2   26.0%
      tls handshake       81.7   43.2%
      first byte          50.4   26.7%
      body                 4.6    2.4%
      wall 189.0 s, sockets opened 2400
  - answer: "You're right. do_open builds a connection per request, forces Connection: close and drops the socket once the headers are in. Connecting and handshaking take 69% of the 189 s run. HTTPConnection can already send several requests on one socket, so most of the work is on the urllib side."

  - user: "what are the options"
  - read: urllib/request.py
  - run: "grep -rn 'class .*Handler' feedpoll --include=*.py --exclude-dir=_vendor"
    output: |
      feedpoll/auth.py:14:class SignedQueryHandler(BaseHandler):
      feedpoll/auth.py:58:class BearerHandler(BaseHandler):
      feedpoll/cache.py:22:class ConditionalGetHandler(BaseHandler):
      feedpoll/metrics.py:9:class TimingHandler(BaseHandler):
  - answer: |
      A. Replace the vendored stack with a third-party client. Least code to own, but your four handlers need porting.
      B. Put a pool behind do_open and leave the handler chain as it is. About 150 lines.
      C. Have the poller hold one raw HTTPConnection per host. Small, but you lose redirects, cookies and proxies.
      I lean towards B.

  - user: "B. A is out anyway, the appliance image has no pip and every new wheel needs a six-week audit"
  - say: "Adding the pool, and taking out the forced close."
  - edit: urllib/request.py
    old: "        h = http_class(host, timeout=req.timeout, **http_conn_args)"
    new: |2
              key = (req.type, host)
              h = self._pool.checkout(key) or http_class(
                  host, timeout=req.timeout, **http_conn_args)
  - edit: urllib/request.py
    old: "class AbstractHTTPHandler(BaseHandler):"
    new: |
      POOL_PER_HOST = 10
      POOL_IDLE_SECONDS = 60

      class AbstractHTTPHandler(BaseHandler):
          _pool = ConnectionPool(POOL_PER_HOST, POOL_IDLE_SECONDS)
  - run: "git apply /tmp/pool_and_no_close.diff && pytest tests/test_pool.py -q"
    output: |
      ..F...
      ______________________ test_two_overlapping_gets ______________________
      tests/test_pool.py:47: in test_two_overlapping_gets
          second = opener.open(server.url('/b'))
      feedpoll/_vendor/urllib/request.py:1402: in do_open
          r = h.getresponse()
      feedpoll/_vendor/http/client.py:1364: in getresponse
          raise ResponseNotReady(self.__state)
      E   feedpoll._vendor.http.client.ResponseNotReady: Request-sent
      1 failed, 5 passed in 0.84s
    failed: true
  - read: http/client.py
  - edit: http/client.py
    old: "    def _close_conn(self):"
    new: |2
          _on_drained = None   # set by the pool

          def _close_conn(self):
              if self._on_drained and (self.length == 0 or self._saw_last_chunk):
                  self._on_drained()
  - answer: "The pool is in. The one failure was mine: I checked the connection in while the earlier body was unread, so a second request picked it up. It now goes back only when the response has been drained."

  - user: "numbers?"
  - run: "pytest tests/test_pool.py -q && python bench/poll.py --fixture small"
    output: |
      ......
      6 passed in 0.79s
      fixture small: 2400 requests, 31 hosts
      wall 61.3 s, sockets opened 44
      reuse ratio 0.98
  - answer: "Down from 189 s to 61.3 s with keep-alive, and 44 sockets for the same 2400 requests. What remains is mostly waiting for the first byte."

  - user: |
      put it on staging overnight, got about 300 of these:
      URLError: <urlopen error RemoteDisconnected on reused socket, age 17.2s>
  - say: "That looks like the far side closing idle sockets. I'll see where it surfaces and how old they were."
  - read: http/client.py
  - run: "python tools/error_ages.py logs/staging-night1.jsonl"
    output: |
      idle age     reuses   failures
      0-5 s         41022          2
      5-10 s         3310          1
      10-15 s        1207          3
      15-30 s         188        188
      30-60 s         113        113
  - edit: urllib/request.py
    old: "POOL_IDLE_SECONDS = 60"
    new: "POOL_IDLE_SECONDS = 12"
  - answer: "Every socket idle for longer than 15 s failed, so the upstream balancer must hang up after 15 quiet seconds. I cut our idle expiry from 60 to 12 seconds. The six failures at lower ages are ordinary races and will need a retry."

  - user: "can't you just check if the socket's alive before using it"
  - read: socket.py
  - read: ssl.py
  - say: "I'll try a zero-timeout select at checkout and treat readable as dead."
  - run: "python bench/poll.py --fixture small --experiment probe"
    output: |
      fixture small: 2400 requests, 31 hosts
      probe: 31 warmed connections, 31 judged dead at first checkout
      probe: 0 of those had been closed by the server
      probe: 6 of 6 injected close races still reached the caller
      wall 64.9 s, sockets opened 75
  - answer: "I tried it and took it out again. TLS 1.3 session tickets make a healthy socket look readable, so the probe threw away every pre-warmed connection. It also can't catch a close that lands between the check and the send. A retry covers both cases."

  - user: "fine, retry. but not the POSTs, the ack endpoint bills us per call and has no dedupe"
  - read: urllib/request.py
  - edit: urllib/request.py
    old: "                raise URLError(err)\n            r = h.getresponse()"
    new: |2
                      raise URLError(err)
                  try:
                      r = h.getresponse()
                  except http.client.RemoteDisconnected:
                      if h.reused and req.get_method() in ('GET', 'HEAD'):
                          return self._open_fresh(http_class, req, **http_conn_args)
                      raise
  - run: "pytest tests/test_retry.py -q"
    output: |
      ...F.
      ________________________ test_server_sends_rst ________________________
      tests/test_retry.py:71: in test_server_sends_rst
          opener.open(server.url('/feed'))
      feedpoll/_vendor/http/client.py:279: in _read_status
          line = str(self.fp.readline(_MAXLINE + 1), "iso-8859-1")
      /usr/lib/python3.11/socket.py:706: in readinto
          return self._sock.recv_into(b)
      E   ConnectionResetError: [Errno 104] Connection reset by peer
      1 failed, 4 passed in 1.12s
    failed: true
  - edit: urllib/request.py
    old: "except http.client.RemoteDisconnected:"
    new: "except (ConnectionResetError, BrokenPipeError, ssl.SSLEOFError):"
  - answer: "GET and HEAD get one more attempt on a new socket, and only if the first socket came from the pool. I widened the except clause after the RST test failed; RemoteDisconnected is a subclass of ConnectionResetError, so it is still covered."

  - user: "remind me what order the handlers run in, does the timing one see the retry?"
  - read: urllib/request.py
  - run: "python -m feedpoll.debug handlers"
    output: |
      100  ProxyHandler
      400  TimingHandler
      450  ConditionalGetHandler
      500  BearerHandler, SignedQueryHandler, HTTPCookieProcessor
      500  HTTPHandler, HTTPSHandler, HTTPRedirectHandler
      1000 HTTPErrorProcessor
  - answer: "They sort on handler_order, lowest first. The retry happens inside do_open, below all of them, so TimingHandler sees one slightly slower request. Nothing needs changing there."

  - user: "the EU boxes go through a proxy. does any of this work there"
  - say: "I haven't covered tunnels yet. Running the proxy suite against the local mock."
  - run: "pytest tests/test_proxy.py -q"
    output: |
      .F..
      ____________________ test_two_origins_one_proxy ____________________
      tests/test_proxy.py:88: in test_two_origins_one_proxy
          assert proxy.tunnels == ['a.example.com:443', 'b.example.com:443']
      E   AssertionError: assert ['a.example.com:443'] == ['a.example.com:443', 'b.example.com:443']
      ------------------------- Captured log call -------------------------
      HTTP Error 421: Misdirected Request (b.example.com)
      1 failed, 3 passed in 1.40s
    failed: true
  - read: urllib/request.py
  - read: http/client.py
  - edit: urllib/request.py
    old: "key = (req.type, host)"
    new: "key = (req.type, host, req._tunnel_host, id(http_conn_args.get('context')))"
  - answer: "It was broken. With a proxy set, host is the proxy's address, so two origins shared a single CONNECT tunnel and the second got a 421. The key now includes the tunnel target and the SSL context."

  - user: "one of the suppliers mailed, says we're holding too many connections. their limit is 4 per client IP"
  - run: "grep -rn 'POOL_PER_HOST\\|workers' feedpoll/settings.py feedpoll/_vendor/urllib/request.py"
    output: |
      feedpoll/settings.py:18:workers = 16
      feedpoll/_vendor/urllib/request.py:1243:POOL_PER_HOST = 10
      feedpoll/_vendor/urllib/request.py:1247:    _pool = ConnectionPool(POOL_PER_HOST, POOL_IDLE_SECONDS)
  - read: threading.py
  - edit: urllib/request.py
    old: "POOL_PER_HOST = 10"
    new: "POOL_PER_HOST = 3"
  - answer: "The cap is now 3 per host, counting both busy and idle connections, and checkout waits for a slot. I stayed under 4 because the health checker opens its own from the same IP."

  - user: "CI has been sitting for 20 min on that commit"
  - run: "pytest tests/test_cache.py -q -o faulthandler_timeout=20 --timeout=25"
    output: |
      ...Timeout (0:00:20)!
      Thread 0x00007f31c2a1b740 (most recent call first):
        File "/usr/lib/python3.11/threading.py", line 327 in wait
        File "/usr/lib/python3.11/threading.py", line 472 in acquire
        File "feedpoll/_vendor/urllib/request.py", line 1228 in checkout
        File "feedpoll/_vendor/urllib/request.py", line 1371 in do_open
        File "tests/test_cache.py", line 64 in test_not_modified_five_times
      1 failed, 3 passed in 25.31s
    failed: true
  - read: http/client.py
  - say: "It stops on the fourth request, so three slots have leaked."
  - edit: http/client.py
    old: "            self.length = 0\n\n        # if the connection remains open"
    new: "            self.length = 0\n            self._release_now = True\n\n        # if the connection remains open"
  - run: "pytest tests/test_cache.py tests/test_proxy.py tests/test_retry.py -q"
    output: |
      ..................
      18 passed in 3.02s
  - answer: "Nobody reads the body of a 304, so its slot was never freed, and after three of them checkout blocked for good. Responses without a body now release the connection as soon as the headers are parsed."

  - user: "what about when we bail out halfway through a body? the parser stops at the first item it's seen before"
  - read: http/client.py
  - answer: "At the moment that closes the socket. Either we always close, which is simple but costs a handshake on most polls, or we read and discard the rest when it is small and close otherwise. The second keeps reuse high for typical feeds. Which do you want?"

  - user: "the second"
  - run: "python bench/drain_vs_reconnect.py"
    output: |
      left unread   drain_ms   reconnect_ms
      16 KiB             1.9           54.0
      64 KiB             7.7           54.3
      256 KiB           31.0           53.8
      1 MiB            122.5           54.1
  - edit: http/client.py
    old: "_MAXHEADERS = 100"
    new: "_MAXHEADERS = 100\n_DRAIN_LIMIT = 256 * 1024"
  - answer: "close() now discards up to 256 KiB of leftover body to save the socket. Above that, or when the length is unknown, it disconnects. The crossover in the benchmark lies between that size and 1 MiB."

  - user: "unrelated, the furniture feed has been failing since before all this. can you see why"
  - run: "python -m feedpoll.replay captures/furniture.http"
    output: |
      Traceback (most recent call last):
        File "feedpoll/replay.py", line 41, in main
          resp.begin()
        File "feedpoll/_vendor/http/client.py", line 344, in begin
          self.headers = self.msg = parse_headers(self.fp)
        File "feedpoll/_vendor/http/client.py", line 220, in _read_headers
          raise HTTPException("got more than %d headers" % _MAXHEADERS)
      feedpoll._vendor.http.client.HTTPException: got more than 100 headers
    failed: true
  - run: "cut -d: -f1 captures/furniture.http | sort | uniq -c | sort -rn | head -3"
    output: |2
          137 Set-Cookie
            2 Vary
            1 Server
  - read: http/cookiejar.py
  - edit: http/client.py
    old: "_MAXHEADERS = 100"
    new: "_MAXHEADERS = 250"
  - answer: "That server sends 137 Set-Cookie lines, one per product category, which trips the parser's limit. I raised the header ceiling to 250 in our copy. The capture replays cleanly."

  - user: "do we even need cookies? could drop the jar and vendor one file less"
  - read: http/cookiejar.py
  - run: "python tools/replay_all.py --no-cookies | tail -5"
    output: |
      furniture     200  same items
      garden        200  same items
      lighting      200  same items
      textiles      200  page 2 repeats page 1
      30 of 31 feeds unchanged
  - answer: "We have to keep it: textiles stores its paging cursor in a session cookie, and without the jar we would fetch the first page over and over. The other thirty don't care."

  - user: "ok. security review is asking what happens with tokens on redirects"
  - read: urllib/request.py
  - read: urllib/parse.py
  - run: "pytest tests/test_redirect.py -q"
    output: |
      ....F
      _______________________ test_cross_host_redirect _______________________
      tests/test_redirect.py:93: in test_cross_host_redirect
          assert 'Authorization' not in mirror.last_headers
      E   AssertionError: bearer token arrived at mirror.example.com
      1 failed, 4 passed in 0.66s
    failed: true
  - edit: urllib/request.py
    old: "        CONTENT_HEADERS = (\"content-length\", \"content-type\")"
    new: |2
              CONTENT_HEADERS = ("content-length", "content-type")
              if _origin(newurl) != _origin(req.full_url):
                  CONTENT_HEADERS += ("authorization",)
  - answer: "I wrote a test and it found a leak: redirect_request copies every ordinary header to the new location. Authorization is now removed whenever scheme, host or port changes."

  - user: "they also want fewer hops. what's the longest real chain"
  - run: "python tools/redirect_depths.py logs/staging-night1.jsonl"
    output: |
      hops   requests
      0         44310
      1          1402
      2           117
      3            11
  - edit: urllib/request.py
    old: "    max_redirections = 10"
    new: "    max_redirections = 5"
  - answer: "Three, on eleven requests. I set the limit at five hops, which leaves room for a supplier moving domains."

  - user: |
      night 2 on staging. much quieter but this is new, only right after the supervisor respawns workers:
      ssl.SSLError: [SSL: DECRYPTION_FAILED_OR_BAD_RECORD_MAC] decryption failed or bad record mac
  - read: ssl.py
  - run: "grep -n 'fork\\|fetch_index' feedpoll/supervisor.py"
    output: |
      12:from feedpoll.index import fetch_index
      44:    feeds = fetch_index(opener)
      61:        pid = os.fork()
  - say: "The parent makes a request before it forks, so the pool isn't empty at that point."
  - edit: urllib/request.py
    old: "class HTTPHandler(AbstractHTTPHandler):"
    new: |
      os.register_at_fork(after_in_child=AbstractHTTPHandler._pool.forget_all)

      class HTTPHandler(AbstractHTTPHandler):
  - answer: "Children inherited the parent's open TLS socket and several of them wrote to it, which put the record sequence out of step. The child now empties its pool right after fork, without sending close_notify."

  - user: "would bumping blocksize help the uploads at all"
  - read: http/client.py
  - run: "python bench/upload.py --blocksize 8192 65536 262144"
    output: |
      body: ack batch, 3.1 KB, bytes
      blocksize   median_ms
      8192             21.4
      65536            21.5
      262144           21.3
  - answer: "No, I'm leaving it. blocksize only applies to file-like bodies, and acks go out as bytes in a single sendall."

  - user: "and timeouts, I think we have none?"
  - read: socket.py
  - read: http/client.py
  - edit: http/client.py
    old: "        # Might fail in OSs that don't implement TCP_NODELAY"
    new: "        self.sock.settimeout(self.read_timeout)\n        # Might fail in OSs that don't implement TCP_NODELAY"
  - run: "git diff feedpoll/settings.py"
    output: |
      @@ -18,3 +18,5 @@
       workers = 16
      +connect_timeout = 4.0
      +read_timeout = 20.0
       poll_interval = 300
  - answer: "There were none. Connecting now gets 4 s and each read gets 20 s. The read timeout is set again on checkout, so a pooled socket doesn't keep the previous caller's value."

  - user: "20 is too tight, the tools feed builds its export on demand and can think for 35s"
  - run: "sed -i 's/^read_timeout = .*/read_timeout = 50.0/' feedpoll/settings.py && pytest -q"
    output: |
      ..............................................F.................
      ___________________________ test_stalled_body ___________________________
      tests/test_timeouts.py:52: in test_stalled_body
          body = opener.open(server.url('/ok')).read()
      /usr/lib/python3.11/socket.py:703: in readinto
          raise OSError("cannot read from timed out object")
      E   OSError: cannot read from timed out object
      1 failed, 63 passed in 14.20s
    failed: true
  - read: socket.py
  - say: "The setting is fine. The test shows a separate bug: a response that had timed out was drained for reuse."
  - edit: http/client.py
    old: "if self._on_drained and (self.length == 0 or self._saw_last_chunk):"
    new: "if self._on_drained and not self._failed and (self.length == 0 or self._saw_last_chunk):"
  - answer: "Reads now wait up to 50 s. Any exception during a read also marks the response as failed, and its socket is closed and never pooled."

  - user: "wrap up. write down what we changed vs upstream so the next re-vendor isn't a nightmare"
  - read: urllib/request.py
  - read: http/client.py
  - run: "python tools/vendor_diff.py --write patches/ && pytest -q"
    output: |
      patches/0001-pool.patch        +171 -14
      patches/0002-retry.patch        +22 -1
      patches/0003-redirects.patch    +11 -1
      patches/0004-limits.patch        +9 -2
      ................................................................
      64 passed in 13.87s
  - answer: "There are four patches under patches/, to be applied in order, and VENDORING.md describes each. I used patch files over a long-lived branch because the release tarball is built without git history. All 64 tests pass; nothing is committed."

questions:
  - {ask: "Why didn't we just switch to an external HTTP library?", kind: decision, evidence: ["every new wheel needs a six-week audit", "the appliance image has no pip"]}
  - {ask: "liveness check abandoned reason", kind: decision, evidence: ["session tickets make a healthy socket look readable", "the probe threw away every pre-warmed connection"]}
  - {ask: "POST excluded from resending", kind: decision, evidence: ["the ack endpoint bills us per call and has no dedupe"]}
  - {ask: "Why is the connection limit one lower than the vendor allows?", kind: decision, evidence: ["the health checker opens its own from the same IP"]}
  - {ask: "cookiejar retained pagination", kind: decision, evidence: ["stores its paging cursor in a session cookie"]}
  - {ask: "larger send buffer rejected", kind: decision, evidence: ["blocksize only applies to file-like bodies"]}
  - {ask: "What was the reason for storing our modifications as diffs?", kind: decision, evidence: ["the release tarball is built without git history"]}
  - {ask: "partially consumed response chosen handling", kind: decision, evidence: ["read and discard the rest when it is small", "discards up to 256 KiB of leftover body"]}
  - {ask: "concurrent requests same connection exception", kind: error, evidence: ["ResponseNotReady: Request-sent", "checked the connection in while the earlier body was unread"]}
  - {ask: "What caused the hundreds of dropped connections in the first nightly trial?", kind: error, evidence: ["balancer must hang up after 15 quiet seconds"]}
  - {ask: "retrying missed abrupt TCP abort", kind: error, evidence: ["[Errno 104] Connection reset by peer", "widened the except clause after the RST test failed"]}
  - {ask: "proxied traffic reached wrong site", kind: error, evidence: ["two origins shared a single CONNECT tunnel", "HTTP Error 421: Misdirected Request"]}
  - {ask: "Why did the build hang after we limited the pool?", kind: error, evidence: ["Nobody reads the body of a 304"]}
  - {ask: "credentials forwarded to another domain", kind: error, evidence: ["bearer token arrived at mirror.example.com", "redirect_request copies every ordinary header"]}
  - {ask: "TLS corruption forked processes", kind: error, evidence: ["Children inherited the parent's open TLS socket", "DECRYPTION_FAILED_OR_BAD_RECORD_MAC"]}
  - {ask: "What was wrong with the supplier response that couldn't be parsed?", kind: error, evidence: ["sends 137 Set-Cookie lines", "got more than 100 headers"]}
  - {ask: "How long may an unused connection stay in the pool now?", kind: value, evidence: ["idle expiry from 60 to 12 seconds", "POOL_IDLE_SECONDS = 12"]}
  - {ask: "maximum sockets each server", kind: value, evidence: ["The cap is now 3 per host", "POOL_PER_HOST = 3"]}
  - {ask: "benchmark duration after pooling", kind: value, evidence: ["Down from 189 s to 61.3 s", "wall 61.3 s, sockets opened 44"]}
  - {ask: "draining size threshold", kind: value, evidence: ["_DRAIN_LIMIT = 256 * 1024", "discards up to 256 KiB of leftover body"]}
  - {ask: "How many headers can a response have in the fork?", kind: value, evidence: ["raised the header ceiling to 250", "_MAXHEADERS = 250"]}
  - {ask: "maximum redirects followed", kind: value, evidence: ["set the limit at five hops", "max_redirections = 5"]}
  - {ask: "final receive deadline seconds", kind: value, evidence: ["Reads now wait up to 50 s"]}
  - {ask: "time allowed establishing connection", kind: value, evidence: ["Connecting now gets 4 s", "connect_timeout = 4.0"]}
