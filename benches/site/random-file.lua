-- For wrk: asks for one of the files /0, /1 and so on at random. Its argument is their number.
-- luacheck: globals init request, read globals wrk

---@type string[]
local requests = {}

---@param arguments string[]
function init(arguments)
    for number = 1, tonumber(arguments[1]) do
        requests[number] = wrk.format("GET", "/" .. (number - 1))
    end
end

---@return string
function request()
    return requests[math.random(#requests)]
end
