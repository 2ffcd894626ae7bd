@echo off
rem {mark}
setlocal DisableDelayedExpansion
set NoDefaultCurrentDirectoryInExePath=1
set "runner=%~dp0..\lib\agent-memory\run.py"
if not exist "%runner%" goto missing
set "python={python}"
if not defined python goto search
if exist "%python%" goto run
:search
set "python=py"
py -IS -c "{probe}" <nul >nul 2>nul
if %errorlevel% equ 0 goto run
set "python=python"
python -IS -c "{probe}" <nul >nul 2>nul
if %errorlevel% equ 0 goto run
set "python=python3"
python3 -IS -c "{probe}" <nul >nul 2>nul
if %errorlevel% equ 0 goto run
:missing
echo agent-memory: the program or Python 3.9+ is missing; {fix} 1>&2
exit /b 1
:run
"%python%" -IS "%runner%" %*
exit /b %errorlevel%
