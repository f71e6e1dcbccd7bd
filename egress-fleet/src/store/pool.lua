-- One renewal of one host's lease on one agent's budget for one day. `lease/messages.rs` has the request and the answers.
--
-- The pool has a row for each host, and grants only while the rows together stay within the budget. A row is lowered
-- only by its own host, so the lease of a dead host stays spent.
--
-- The store may lose the pool at any moment, so the pool keeps its hosts able to rebuild it. It announces a horizon for
-- its total, and each host that joins. It acts on an announcement once every live host has confirmed it. So a host that
-- was live knows of every host that can hold a lease, and a bound on all leases together.

local POOL, LIVE, UNCONFIRMED, AWAITED, DESTINATIONS, SERVER = unpack(KEYS)
local host, run, request = ARGV[1], ARGV[2], cjson.decode(ARGV[3])
local clock = redis.call('TIME')
local now = tonumber(ARGV[4]) or clock[1] * 1000 + math.floor(clock[2] / 1000)

-- In milliseconds. A host that has been silent for this long is no longer live.
local SILENCE = 10000
-- Allowed between the clocks of a server and of the one that takes its place.
local SKEW = 1000
-- Every host that is in touch renews within this time.
local ROLL_CALL = 3000
-- How far from the store's own day a host's may be.
local DAY, AROUND_MIDNIGHT = 86400000, 300000
local KEEP_SECONDS = 2 * 86400
local MAX_DESTINATIONS = 4096
local LIMITS, HOSTS_PER_DAY, TOKENS_PER_DAY = 4, 3, 4

local function zeros()
  return {0, 0, 0, 0}
end

local function read(field)
  local packed = redis.call('HGET', POOL, field)
  return packed and cmsgpack.unpack(packed)
end

local function members()
  return table.concat(redis.call('ZRANGE', LIVE, 0, -1), ' ')
end

-- Since when this server has had the fleet's keys.
local function server_start()
  local noted = redis.call('HMGET', SERVER, 'run', 'since')
  if noted[1] == run and tonumber(noted[2]) <= now then
    return tonumber(noted[2])
  end
  redis.call('HSET', SERVER, 'run', run, 'since', now)
  return now
end

local function new_pool(round)
  redis.call('DEL', POOL, LIVE, UNCONFIRMED, AWAITED, DESTINATIONS)
  return {
    generation = clock[1] .. '.' .. clock[2] .. '.' .. host, run = run, round = round, born = now, stamp = 0,
    charged = zeros(), used = zeros(), scarce_until = zeros(), roster = 0, destinations = 0,
    notice = 0, confirmed_notice = 0, horizon = zeros(), confirmed_horizon = zeros(), has_newcomer = false,
    -- What is remembered of the pool before this one, and how much of that the rows of this one account for.
    past = false, claimed = zeros(),
  }
end

-- The latest memory has the total and the members. `heard` is when that host was last live.
local function remember(pool, memory, heard)
  local past = pool.past or {stamp = -1, horizon = zeros(), is_bounded = false}
  pool.past = past
  past.is_bounded = past.is_bounded or (heard <= now + SKEW and now - heard < SILENCE - SKEW)
  for i = 1, LIMITS do
    past.horizon[i] = math.max(past.horizon[i], memory.horizon[i], memory.total[i])
  end
  if memory.stamp > past.stamp then
    past.stamp, past.total = memory.stamp, memory.total
    pool.stamp = math.max(pool.stamp, memory.stamp)
    redis.call('DEL', AWAITED)
    for member in string.gmatch(memory.members, '%S+') do
      if redis.call('HEXISTS', POOL, 'row:' .. member) == 0 then
        redis.call('SADD', AWAITED, member)
      end
    end
    redis.call('EXPIRE', AWAITED, KEEP_SECONDS)
  end
end

-- What the hosts that have not reported to this pool may hold. A live one may have taken all up to the horizon.
local function absent_leases(pool)
  local absent = zeros()
  if pool.past then
    local total = redis.call('SCARD', AWAITED) == 0 and pool.past.total or pool.past.horizon
    for i = 1, LIMITS do
      absent[i] = math.max(0, total[i] - pool.claimed[i])
    end
  end
  return absent
end

local function sum(a, b)
  return {a[1] + b[1], a[2] + b[2], a[3] + b[3], a[4] + b[4]}
end

local function open_pool()
  local pool = read('pool')
  if not pool or pool.round < request.round then
    return new_pool(request.round), true
  elseif pool.run == run then
    return pool, false
  end
  -- After a restart or a failover the data may be an old copy, so it counts as one more memory.
  local memory = pool.stamp > 0 and {
    stamp = pool.is_whole and pool.stamp or 0, total = sum(pool.charged, absent_leases(pool)), horizon = pool.horizon,
    members = members(),
  }
  pool = new_pool(pool.round)
  if memory then
    remember(pool, memory, 0)
  end
  return pool, true
end

local function set_row(pool, row, i, charge, used)
  if charge ~= row.charge[i] then
    row.version = row.version + 1
    pool.stamp = math.max(pool.stamp + 1, now)
  end
  pool.charged[i] = pool.charged[i] + charge - row.charge[i]
  pool.used[i] = pool.used[i] + used - row.used[i]
  row.charge[i], row.used[i] = charge, used
end

local function call_roll(pool, row)
  local left = redis.call('ZREMRANGEBYSCORE', LIVE, '-inf', now - SILENCE)
  local joined = redis.call('ZADD', LIVE, now, host)
  if joined == 1 then
    pool.has_newcomer, row.introduced_by = true, pool.notice + 1
    redis.call('EXPIRE', LIVE, KEEP_SECONDS)
    redis.call('SREM', AWAITED, host)
  end
  if left + joined > 0 then
    pool.roster, pool.stamp = pool.roster + 1, math.max(pool.stamp + 1, now)
  end
end

-- `nil` if the pool may grant, and otherwise the answer that says why not.
local function reason_to_wait(pool, row, server_since)
  pool.born = math.min(pool.born, now)
  local age = now - (pool.past and pool.born or server_since)
  local is_complete = not pool.past or redis.call('SCARD', AWAITED) == 0
  if age < (is_complete and ROLL_CALL or SILENCE) then
    return {'rebuilding', row.charge}
  elseif not is_complete and not pool.past.is_bounded then
    return {'missing', redis.call('SRANDMEMBER', AWAITED, 8)}
  end
end

local function confirm(pool, is_of_this_pool)
  if pool.confirmed_notice < pool.notice then
    if is_of_this_pool and request.notice == pool.notice then
      redis.call('ZREM', UNCONFIRMED, host)
    end
    redis.call('ZREMRANGEBYSCORE', UNCONFIRMED, '-inf', now - SILENCE)
    if redis.call('ZCARD', UNCONFIRMED) == 0 then
      pool.confirmed_notice, pool.confirmed_horizon = pool.notice, {unpack(pool.horizon)}
    end
  end
end

-- The horizon stays one to two twentieths of the budget ahead of what is wanted, so that few grants wait for it.
local function announce(pool, wanted_total)
  if pool.confirmed_notice < pool.notice then
    return
  end
  local is_due = pool.has_newcomer
  for i = 1, LIMITS do
    local limit = request.limit[i]
    local step = math.ceil(limit / 20)
    if math.min(limit, wanted_total[i] + step) > pool.horizon[i] then
      pool.horizon[i], is_due = math.min(limit, wanted_total[i] + 2 * step), true
    end
  end
  if is_due then
    pool.notice, pool.has_newcomer = pool.notice + 1, false
    redis.call('ZUNIONSTORE', UNCONFIRMED, 1, LIVE)
    redis.call('EXPIRE', UNCONFIRMED, KEEP_SECONDS)
  end
end

-- Returns the new leases, and the total that the pool would have if the host had all that it wants.
local function grant(pool, row, absent, may_grow)
  local granted, wanted_total = zeros(), zeros()
  for i = 1, LIMITS do
    local limit, need = request.limit[i], request.need[i]
    local others = pool.charged[i] - row.charge[i] + absent[i]
    local room = math.min(limit, pool.confirmed_horizon[i]) - others
    local level = math.min(request.want[i], room)
    -- A call to a model starts while any tokens are left, as on one host. All that it may use is charged, so the rows
    -- together pass the limit by one call at most.
    if i == TOKENS_PER_DAY and pool.confirmed_horizon[i] >= limit and request.used[i] < room then
      level = math.max(level, need)
    end
    if may_grow and level > request.held[i] and level >= need then
      granted[i], row.version = level, row.version + 1
      set_row(pool, row, i, math.max(level, row.charge[i]), row.used[i])
    end
    if need > 0 and others + need > limit then
      pool.scarce_until[i] = now + ROLL_CALL
    end
    wanted_total[i] = others + math.max(request.want[i], row.charge[i])
  end
  return granted, wanted_total
end

-- A destination is paid for by the first host to use it. Returns the entries that this host has not read.
local function list_destinations(pool, listed)
  for _, digest in ipairs(request.destinations) do
    if pool.destinations < MAX_DESTINATIONS and redis.call('HSETNX', POOL, 'to:' .. digest, host) == 1 then
      pool.destinations = redis.call('RPUSH', DESTINATIONS, digest)
      redis.call('EXPIRE', DESTINATIONS, KEEP_SECONDS)
    end
  end
  local entries = listed < pool.destinations and redis.call('LRANGE', DESTINATIONS, listed, listed + 255) or {}
  for i, digest in ipairs(entries) do
    if redis.call('HGET', POOL, 'to:' .. digest) == host then
      entries[i] = '+' .. digest
    end
  end
  return entries
end

local function renew(pool, row, server_since)
  local is_of_this_pool = request.generation == pool.generation
  if not is_of_this_pool and request.generation ~= '' and not row.has_reminded then
    if not request.reminder then
      -- Grants wait for the reminder, and the other hosts get the time to send theirs.
      remember(pool, {stamp = 0, total = zeros(), horizon = zeros(), members = ''}, 0)
      return {'remind', 0}
    end
    remember(pool, request.reminder, request.reminder.heard)
    pool.claimed, row.has_reminded = sum(pool.claimed, request.reminder.claim), true
  end
  call_roll(pool, row)

  -- An outdated renewal may have been overtaken by a grant, so it can lower nothing.
  local is_latest = is_of_this_pool and request.version == row.version
  for i = 1, LIMITS do
    local charge = math.max(request.held[i], request.used[i], is_latest and 0 or row.charge[i])
    set_row(pool, row, i, charge, math.max(request.used[i], is_latest and 0 or row.used[i]))
  end
  local wait = reason_to_wait(pool, row, server_since)
  pool.is_whole = not wait
  if wait then
    return wait
  end

  confirm(pool, is_of_this_pool)
  local absent = absent_leases(pool)
  local granted, wanted_total = grant(pool, row, absent, is_latest and row.introduced_by <= pool.confirmed_notice)
  announce(pool, wanted_total)
  local destinations = list_destinations(pool, is_of_this_pool and request.listed or 0)
  local used, scarce = sum(pool.used, absent), zeros()
  used[HOSTS_PER_DAY] = pool.destinations + absent[HOSTS_PER_DAY]
  for i = 1, LIMITS do
    scarce[i] = now < pool.scarce_until[i] and 1 or 0
  end
  local has_roster = is_of_this_pool and request.roster == pool.roster
  return {'pool', {
    pool.generation, now, pool.stamp, pool.notice, pool.roster, not has_roster and members(), redis.call('ZCARD', LIVE),
    sum(pool.charged, absent), used, pool.horizon, scarce, row.version, row.charge, granted, destinations,
  }}
end

-- The host's row stays, as a silent host's does.
local function leave(pool)
  redis.call('ZREM', UNCONFIRMED, host)
  if redis.call('ZREM', LIVE, host) == 1 then
    pool.roster, pool.stamp = pool.roster + 1, math.max(pool.stamp + 1, now)
  end
end

-- Another day's pool would be a second budget.
if now < request.day * DAY - AROUND_MIDNIGHT or now >= (request.day + 1) * DAY + AROUND_MIDNIGHT then
  return redis.error_reply('ERR the clocks of this host and of the store are on different days')
end

local server_since = server_start()
local pool, is_new = open_pool()
local answer = {'round', pool.round}
if pool.round == request.round then
  local row = read('row:' .. host) or {version = 1, charge = zeros(), used = zeros(), introduced_by = 0}
  answer = renew(pool, row, server_since)
  if answer[1] ~= 'remind' then
    redis.call('HSET', POOL, 'row:' .. host, cmsgpack.pack(row))
  end
end
if request.leaving then
  leave(pool)
end
redis.call('HSET', POOL, 'pool', cmsgpack.pack(pool))
if is_new then
  redis.call('EXPIRE', POOL, KEEP_SECONDS)
end
return answer
